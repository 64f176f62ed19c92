"""The conformance guest's manifest. `../README.md` says what it must do."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from kubegraft import Controller, Key, Limits, Manifest, Rule, Watch, WatchEvent, filters, log, mappings, state
from kubegraft.kinds import CONFIG_MAP, SECRET

from actions import REPORTS, TRIAL, reconcile
from store import SAMPLE


@dataclass
class Config:
    namespace: str
    greeting: str
    reuse: bool = False
    managed_fields: bool = False

    def __post_init__(self) -> None:
        if not self.greeting:
            raise ValueError("greeting is empty")


def describe(config: Config) -> Manifest:
    namespace = config.namespace
    controller = Controller(
        "trial",
        Watch(TRIAL, namespace=namespace, filters=[filters.generation_changed()]),
        partial(reconcile, config.greeting),
        watches=[
            Watch(CONFIG_MAP, namespace=namespace, track_reads=False),
            Watch(SECRET, namespace=namespace, map=mappings.router("secrets", route)),
        ],
    )
    secrets = Watch(SECRET, namespace=namespace, map=mappings.router("loose", route_loosely))
    loose = Controller("loose", None, lambda key: log.info("keyed", name=key.name), watches=[secrets])
    return Manifest(
        controllers=[controller, loose],
        rules=[
            Rule(TRIAL, ["update", "patch"], subresource="status", namespace=namespace),
            Rule(CONFIG_MAP, ["create", "update", "patch", "delete"], namespace=namespace),
            Rule(SAMPLE, ["get", "create", "update", "patch"], namespace=namespace),
            Rule(SAMPLE, ["update", "patch"], subresource="status", namespace=namespace),
            Rule.events(namespace=namespace),
        ],
        limits=Limits(cpu_time=timedelta(seconds=100)),
        metrics=[REPORTS],
        start=lambda: state.set("started", config.greeting),
        reuse_instances=config.reuse,
        managed_fields=config.managed_fields,
    )


def route(event: WatchEvent) -> Iterator[Key]:
    for secret in event.objects:
        if trial := secret["metadata"].get("labels", {}).get("trial"):
            yield Key(secret["metadata"]["namespace"], f"{trial}-{event.cause}")


def route_loosely(event: WatchEvent) -> Iterator[Key]:
    if name := (event.new or {}).get("metadata", {}).get("annotations", {}).get("loose"):
        yield Key(None, name)
