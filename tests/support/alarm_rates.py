"""Change alerts over a history that arrives a few days at a time."""

import numpy as np

from betatrail.storage import outbox


def alarms(project, rows, model, budget, days_at_once=25):
    """The key and the date of each alert. `rows` has `time`, `who` and what the model reads."""
    project.configure(
        streams={"s": {"source": "push", "time": "time", "key": "who"}},
        models={"m": model},
        alerts={"a": {"model": "m", "change": budget, "notify": "${HOOK}"}},
    )
    for _, part in rows.groupby(np.unique(rows["time"], return_inverse=True)[1] // days_at_once):
        project.push("s", part.to_dict("records"))
    letters = outbox.waiting(project.store.database, None)
    return [(letter.title.split()[1].rstrip(":"), letter.body[3:13]) for letter in letters]
