"""What each `spec.action` of a Trial does."""

import json
from collections.abc import Callable
from datetime import timedelta
from itertools import count
from typing import NoReturn

import kubegraft as kg
from kubegraft import Api, Key, Object, Requeue, state
from kubegraft.kinds import CONFIG_MAP, SECRET

import queries
import store

TRIAL = kg.Kind("conformance.kubegraft.io/v1", "Trial", "trials")
REPORTS = kg.Counter("reports", "Reports that Trials asked for.", ["trial"])

trials, config_maps = Api(TRIAL), Api(CONFIG_MAP)
calls = count(1)


def reconcile(greeting: str, key: Key) -> Requeue | None:
    trial = trials.get_or_none(key)
    if trial is None:
        return None
    result = act(trial, greeting)
    if isinstance(result, Requeue):
        return result
    trials.patch(key, {"status": {"result": result}}, subresource="status")
    return None


def act(trial: Object, greeting: str) -> Object | Requeue:
    key, spec = Key.of(trial), trial["spec"]
    text = spec.get("text", "")
    match spec["action"]:
        case "echo":
            surroundings = {"greeting": greeting, "namespace": kg.namespace(), "started": state.get("started")}
            return {"text": text, "number": spec.get("number", 0) + 2, **surroundings}
        case "read" | "read-live" as action:
            return read(key, live=action == "read-live")
        case "write":
            return write(trial, text)
        case "store":
            script = json.loads(text)
            store.run(Key(key.namespace, f"sample-{spec['number']}"), script["steps"], script["set"])
            return {"stored": True}
        case "drop":
            with config_maps.create_or_edit(Key(key.namespace, text)) as obj:
                obj["data"] = {}
            return {"keys": state.keys("kubegraft")}
        case "walk" | "walk-live" as action:
            listed = config_maps.iter(key.namespace, live=action == "walk-live")
            twice = (obj for each in listed for obj in (each, config_maps.get(Key.of(each))))
            return {"bytes": sum(len(obj.get("data", {}).get("value", "")) for obj in twice)}
        case "match":
            return queries.matching(key, text)
        case "sweep":
            config_maps.delete_all_of(key.namespace, label_selector="trial=sweep", page_size=2, grace_period_seconds=7)
            return {"swept": True}
        case "discover":
            return queries.discover()
        case "managers":
            return queries.managers(key)
        case "errors":
            return errors(key)
        case "retry":
            if (attempts := attempt(key)) < 3:
                raise kg.Error(f"attempt {attempts} failed")
            return {"attempts": attempts}
        case "terminal":
            raise kg.TerminalError(text)
        case "requeue":
            attempts = attempt(key)
            return {1: Requeue(), 2: Requeue(timedelta(milliseconds=50))}.get(attempts) or {"attempts": attempts}
        case "state":
            return use_state(f"{key.name}/", text)
        case "report":
            kg.log.info("reporting", text=text)
            kg.events.warning(trial, "Reported", text)
            REPORTS.add(2, trial=key.name)
            return {"reported": True}
        case "crash":
            explode(text)
        case "instance":
            return {"calls": next(calls)}
        case other:
            raise kg.TerminalError(f"there is no action {other!r}")


def attempt(key: Key) -> int:
    return state.update(f"attempts/{key.name}", lambda attempts: attempts + 1, 0)


def explode(message: str) -> NoReturn:
    raise RuntimeError(message)


def read(key: Key, *, live: bool) -> Object:
    value = config_maps.get(key, live=live)["data"]["value"]
    listed = config_maps.list(key.namespace, label_selector=f"trial={key.name}", page_size=2, live=live)
    absent = config_maps.get_or_none(Key(key.namespace, f"{key.name}-absent"), live=live)
    return {"value": value, "names": [obj["metadata"]["name"] for obj in listed], "absent": absent is None}


def config_map(key: Key, **data: str) -> Object:
    return {"metadata": {"namespace": key.namespace, "name": key.name}, "data": data}


def write(trial: Object, text: str) -> Object:
    key = Key.of(trial)
    owned = config_map(key, create=text)
    kg.objects.set_controller(owned, trial)
    created = config_maps.create(owned)
    created["data"]["update"] = "yes"
    config_maps.update(created)
    config_maps.patch(key, {"data": {"merge": "yes"}})
    config_maps.patch(key, [{"op": "add", "path": "/data/json", "value": "yes"}], "json")
    config_maps.patch(key, {"data": {"strategic": "yes"}}, "strategic")
    applied = config_maps.apply(config_map(key, apply="yes", merge="forced"), force=True, field_manager="applier")
    config_maps.delete(Key(key.namespace, f"{key.name}-doomed"))
    trial.setdefault("status", {})["phase"] = "Written"
    trials.update(trial, subresource="status")
    return {"data": applied["data"]}


def errors(key: Key) -> Object:
    absent, stale = Key(key.namespace, f"{key.name}-absent"), {"metadata": {"resourceVersion": "1"}}
    return {
        "notFound": refusal(kg.NotFoundError, lambda: config_maps.patch(absent, {"data": {"a": "b"}})),
        "alreadyExists": refusal(kg.AlreadyExistsError, lambda: config_maps.create(config_map(key))),
        "conflict": refusal(kg.ConflictError, lambda: config_maps.patch(key, stale)),
        "forbidden": refusal(kg.ForbiddenError, lambda: Api(SECRET).delete(key)),
    }


def refusal(expected: type[kg.ApiError], call: Callable[[], object]) -> Object:
    try:
        call()
    except expected as error:
        return {"code": error.code, "reason": error.reason}
    raise kg.Error(f"a call succeeded instead of raising {expected.__name__}")


def use_state(prefix: str, text: str) -> Object:
    for name in "bac":
        state.set(prefix + name, text)
    state.delete(prefix + "c")
    keys, value = state.keys(prefix), state.get(prefix + "a")
    state.delete_prefix(prefix)
    return {"keys": keys, "value": value, "left": len(state.keys(prefix))}
