"""Metrics, served as `kubegraft_plugin_<name>`. List each in `Manifest.metrics`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ._host import current
from .names import Object


@dataclass(frozen=True)
class Metric:
    """What counters, gauges and histograms share. Every measurement must give all of `labels`."""

    _type: ClassVar[str]
    name: str
    help: str
    labels: Sequence[str] = ()

    def document(self) -> Object:
        """Its part of the manifest."""
        return {"name": self.name, "type": self._type, "help": self.help, "labels": self.labels}

    def _measure(self, value: float, labels: Mapping[str, str]) -> None:
        if labels.keys() != {*self.labels}:
            raise TypeError(f"the metric {self.name} has the labels {[*self.labels]}, and was given {[*labels]}")
        current().measure(self.name, {name: str(text) for name, text in labels.items()}, float(value))


class Counter(Metric):
    """A sum that only grows."""

    _type = "counter"

    def add(self, amount: float = 1, /, **labels: str) -> None:
        """Adds to the series with these labels."""
        self._measure(amount, labels)


class Gauge(Metric):
    """A value of which the last stands."""

    _type = "gauge"

    def set(self, value: float, /, **labels: str) -> None:
        """Sets the series with these labels."""
        self._measure(value, labels)


@dataclass(frozen=True)
class Histogram(Metric):
    """Values counted under ascending upper bounds, by default Prometheus's."""

    _type = "histogram"
    buckets: Sequence[float] = ()

    def document(self) -> Object:
        """Its part of the manifest."""
        return super().document() | ({"buckets": self.buckets} if self.buckets else {})

    def observe(self, value: float, /, **labels: str) -> None:
        """Counts a value in the series with these labels."""
        self._measure(value, labels)
