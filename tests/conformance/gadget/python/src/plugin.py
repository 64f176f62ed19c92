"""The webhooks of the Gadget example, with no controller."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from kubegraft import (
    Admission,
    Api,
    ApiError,
    Conversion,
    Defaulter,
    Key,
    Kind,
    Manifest,
    Object,
    Rule,
    Spoke,
    Validator,
)

import v1

GADGET = Kind("example.kubegraft.io/v2", "Gadget")
gadgets = Api(GADGET)


@dataclass
class Config:
    default_port: Annotated[int, "The port of a Gadget that names none."] = 8080
    max_replicas: Annotated[int, "The most replicas that a Gadget may have."] = 10
    reuse: Annotated[bool, "Whether an instance may serve many calls."] = False


def describe(config: Config) -> Manifest:
    return Manifest(
        webhooks=[
            Defaulter("default", GADGET, partial(default, config)),
            Validator("validate", GADGET, partial(validate, config), validate_delete=validate_delete),
        ],
        conversions=[Conversion(GADGET, [Spoke("v1", to_hub=v1.to_hub, from_hub=v1.from_hub)])],
        rules=[Rule(GADGET, ["get"])],
        reuse_instances=config.reuse,
    )


def default(config: Config, gadget: Object, _: Admission) -> None:
    spec = gadget.setdefault("spec", {})
    spec.setdefault("port", config.default_port)
    spec.setdefault("replicas", 1)


def validate(config: Config, gadget: Object, admission: Admission) -> None:
    spec, old = gadget.get("spec", {}), (admission.old_object or {}).get("spec", {})
    if not spec.get("host"):
        admission.required("spec.host", "give a host")
    if (port := spec.get("port")) is not None:
        if not 1 <= port <= 65535:
            admission.invalid("spec.port", "must be from 1 to 65535")
        elif port < 1024:
            admission.warn("spec.port: ports below 1024 need privileges")
    if not 0 <= spec.get("replicas", 0) <= config.max_replicas:
        admission.invalid("spec.replicas", f"must be from 0 to {config.max_replicas}")
    if admission.operation == "UPDATE" and spec.get("host") != old.get("host"):
        admission.forbidden("spec.host", "cannot change")
    # An unchanged parent is not checked, or deleting it would freeze its children.
    parent = spec.get("parent")
    if parent is not None and parent != old.get("parent") and not exists(Key(admission.namespace, parent)):
        admission.not_found("spec.parent", "there is no such Gadget")


def exists(key: Key) -> bool:
    try:
        return gadgets.get_or_none(key) is not None
    except ApiError as error:
        # No object can have such a name.
        if error.code == 400:
            return False
        raise


def validate_delete(gadget: Object, admission: Admission) -> None:
    if gadget.get("spec", {}).get("protected"):
        admission.deny("it is protected; unset spec.protected first")
