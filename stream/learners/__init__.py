"""Every learner, by the name that a config gives it."""

from collections.abc import Mapping
from typing import Any

from betatrail.stream.errors import InputError, suggest
from betatrail.stream.learners.average import Average
from betatrail.stream.learners.base import Model
from betatrail.stream.learners.bernoulli import Bernoulli
from betatrail.stream.learners.categorical import Categorical
from betatrail.stream.learners.hypotheses import Hypotheses
from betatrail.stream.learners.poisson import Poisson
from betatrail.stream.learners.regression import Normal, Regression
from betatrail.stream.learners.river_models import RiverModel

LEARNERS: dict[str, type[Model]] = {
    learner.name: learner
    for learner in (Regression, Normal, Bernoulli, Categorical, Poisson, Hypotheses, Average, RiverModel)
}


def parse_model(given: Any, where: str = "") -> Model:
    """A model from its settings. A list of half-lives or windows makes an average over them."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where}: a model is a mapping of settings, such as {{target: close}}.")
    settings = dict(given)
    name = str(settings.pop("learner", Regression.name))
    if name not in LEARNERS:
        path = f"{where}.learner".lstrip(".")
        raise InputError(f"{path}: unknown learner {name!r}. {suggest(name, LEARNERS)}")

    for memory in ("half_life", "window"):
        if isinstance(lengths := settings.get(memory), list | tuple):
            if len(lengths) == 1:
                return parse_model({**given, memory: lengths[0]}, where)
            shared = {key: settings[key] for key in Model.model_fields if key in settings}
            members = {f"{memory}_{length}": {**given, memory: length} for length in lengths}
            parsed = {label: parse_model(member, where) for label, member in members.items()}
            return Average.parse({**shared, "members": parsed}, where)

    if name == Average.name and isinstance(members := settings.get("members", {}), Mapping):
        settings["members"] = {key: parse_model(member, where) for key, member in members.items()}
    return LEARNERS[name].parse(settings, where)
