"""Whatever happens, a store equals a fresh fold of the truth, now and at each earlier time."""

from itertools import count

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from betatrail.jobs import replay
from betatrail.storage import checkpoints, follower, log
from betatrail.storage.verify import verify
from betatrail.stream.errors import InputError
from support.models import MODELS
from support.project import Project, assert_same_bits, now

START = pd.Timestamp("2024-01-01T00:30Z")
cells = st.fixed_dictionaries(
    {
        "x": st.sampled_from([None, -0.0, 1.0, 2.5, -3.0, 0.1]),
        "y": st.floats(-9, 9, width=32),
        "w": st.sampled_from([0.5, 1, 2]),
        "hit": st.sampled_from([0, 1, "yes", "No", 2]),
        "count": st.integers(0, 5),
        "colour": st.sampled_from(["red", "blue", "7"]),
    }
)
FAMILIES = sorted({name.split("_")[0] for name in MODELS})


class Machine(RuleBasedStateMachine):
    def __init__(self, project, family):
        super().__init__()
        self.project, self.truth, self.seen, self.hours, self.ids = project, {}, [], 0, count()
        self.choices = [settings for name, settings in MODELS.items() if name.startswith(family)]
        self.choices.append(self.choices[0] | {"record_every": 2})
        project.configure(streams={"s": {"source": "push", "time": "time", "key": "who", "id": "id"}})

    def teardown(self):
        with self.project:
            if self.truth:
                assert not any(verify(self.project.store.database).values())
            for then, history in self.seen:
                assert_same_bits(_met(self.project.store.history("m", known_at=then)), history)

    def send(self, rows):
        self.project.push("s", rows)
        self.truth |= {(row["who"], row["id"]): row for row in rows}

    def new_row(self, hours, who, values):
        return {
            "time": (START + pd.Timedelta(hours=hours)).isoformat(),
            "who": who,
            "id": next(self.ids),
            **values,
        }

    def pick(self, data):
        return self.truth[data.draw(st.sampled_from(sorted(self.truth)))]

    @initialize(choice=st.integers(0, 99), rows=st.lists(cells, min_size=8, max_size=8))
    def begin(self, choice, rows):
        self.change_the_model(choice)
        self.append([(1, "a", values | {"x": float(n % 3)}) for n, values in enumerate(rows)])

    @rule(rows=st.lists(st.tuples(st.integers(0, 3), st.sampled_from("ab"), cells), min_size=1, max_size=6))
    def append(self, rows):
        made = []
        for wait, who, values in rows:
            self.hours += wait
            made.append(self.new_row(self.hours, who, values))
        self.send(made)

    @rule(back=st.integers(0, 30), who=st.sampled_from("ab"), values=cells)
    def arrive_late(self, back, who, values):
        self.send([self.new_row(self.hours - back, who, values)])

    @rule(data=st.data())
    def repeat(self, data):
        assert self.project.push("s", [self.pick(data)] * 2).counts["duplicate"] == 2

    @rule(data=st.data(), values=cells, shift=st.sampled_from([0, 0, -5, 2]))
    def correct(self, data, values, shift):
        row = self.pick(data)
        self.send(
            [row | values | {"time": (pd.Timestamp(row["time"]) + pd.Timedelta(hours=shift)).isoformat()}]
        )

    @precondition(lambda self: len(self.truth) > 4)
    @rule(data=st.data())
    def retract(self, data):
        gone = self.pick(data)
        if others := [row for row in self.truth.values() if row["who"] == gone["who"] and row is not gone]:
            self.project.push("s", others, replace=True)
            if min(row["time"] for row in others) <= gone["time"] <= max(row["time"] for row in others):
                del self.truth[gone["who"], gone["id"]]

    @rule(back=st.integers(0, 4), who=st.sampled_from("ab"))
    def retract_the_latest(self, back, who):
        since = (START + pd.Timedelta(hours=self.hours - back)).isoformat()
        gone = [name for name, row in self.truth.items() if row["who"] == who and row["time"] >= since]
        if 0 < len(gone) < len(self.truth):
            told = self.project.run("retract", "s", "--key", who, "--from", since).stdout
            assert told == f"s: {len(gone)} retracted.\n"
            self.truth = {name: row for name, row in self.truth.items() if name not in gone}

    @rule(choice=st.integers(0, 99))
    def change_the_model(self, choice):
        self.model = self.choices[choice % len(self.choices)]
        self.project.configure(models={"m": self.model}).run("sync")

    @rule()
    def restart(self):
        self.project.configure()

    @invariant()
    def equals_a_fresh_fold(self):
        history = _met(self.project.store.history("m"))
        try:
            assert_same_bits(
                history,
                replay(pd.DataFrame(self.truth.values()), key="who", id="id", **self.model).pipe(_met),
            )
        except InputError as error:
            assert ("No row could be learned" in str(error), len(history)) == (True, 0)
        self.seen.append((now(), history))


def _met(history):
    """Without the columns of categories that no current row has."""
    return history.dropna(axis=1, how="all")


@pytest.mark.parametrize("family", FAMILIES)
def test_any_history_of_changes(family, new_store, tmp_path_factory, monkeypatch):
    for module in (checkpoints, follower):
        monkeypatch.setattr(module, "SPACING", 4)
    monkeypatch.setattr(log, "BATCH_ROWS", 5)
    run_state_machine_as_test(
        lambda: Machine(Project(tmp_path_factory.mktemp("machine"), new_store()), family),
        settings=settings(
            max_examples=4,
            stateful_step_count=12,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
