"""What the daemon tells Prometheus."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

_PROCESS = CollectorRegistry()
ProcessCollector(registry=_PROCESS)
COMMIT_SECONDS = Histogram(
    "betatrail_commit_seconds",
    "Time to store, learn and commit a batch",
    buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30),
    registry=_PROCESS,
)

# By subject: the field of its status, the kind of metric, and what it means.
FROM_STATUS: dict[str, list[tuple[str, Any, str]]] = {
    "stream": [
        ("lag_seconds", GaugeMetricFamily, "Age of the newest row"),
        ("rows", GaugeMetricFamily, "Current rows in the log"),
        ("failures", CounterMetricFamily, "Pulls that failed"),
        ("failing", GaugeMetricFamily, "Whether the last pull failed"),
        ("gaps", GaugeMetricFamily, "Spans that the source lacks"),
        ("set_aside", GaugeMetricFamily, "Rows that could not be read"),
    ],
    "model": [
        ("steps", GaugeMetricFamily, "Rows learned, over all keys"),
        ("set_aside", GaugeMetricFamily, "Rows that the model could not use"),
    ],
}


class _Status:
    def __init__(self, status: Mapping[str, Any]) -> None:
        self.status = status

    def collect(self) -> Iterator[Metric]:
        for subject, fields in FROM_STATUS.items():
            for field, kind, meaning in fields:
                family = kind(f"betatrail_{subject}_{field}", meaning, labels=[subject])
                for entry in self.status[f"{subject}s"]:
                    if entry[field] is not None:
                        family.add_metric([entry["name"]], entry[field])
                yield family


def exposition(status: Mapping[str, Any]) -> bytes:
    return generate_latest(_Status(status)) + generate_latest(_PROCESS)
