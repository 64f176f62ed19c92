import enum
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Literal

import pytest

from kubegraft import Error
from kubegraft._config import shape_of


class Tier(enum.Enum):
    GOLD = "gold"


@dataclass
class Endpoint:
    port: Annotated[int, "Where it listens.", {"minimum": 1}]

    def __post_init__(self):
        if self.port == 13:
            raise ValueError("port 13 is unlucky")


@dataclass
class Config:
    main_endpoint: Endpoint | None = None
    others: dict[str, list[Endpoint]] = field(default_factory=dict)
    mode: Literal["fast", "safe"] = "safe"
    tier: Tier = Tier.GOLD


@dataclass
class Tree:
    children: "list[Tree]"


def test_the_schema_is_closed_and_carries_descriptions_and_defaults():
    assert shape_of(Endpoint).schema == {
        "type": "object",
        "properties": {"port": {"type": "integer", "description": "Where it listens.", "minimum": 1}},
        "required": ["port"],
        "additionalProperties": False,
    }
    properties = shape_of(Config).schema["properties"]
    assert [*properties] == ["mainEndpoint", "others", "mode", "tier"]
    assert properties["tier"] == {"enum": ["gold"], "default": "gold"}


def test_json_becomes_the_dataclass_at_any_depth():
    config = shape_of(Config).decode({"mainEndpoint": {"port": 1}, "others": {"a_b": [{"port": 2}]}, "tier": "gold"})
    assert config == Config(Endpoint(1), {"a_b": [Endpoint(2)]}, "safe", Tier.GOLD)
    assert shape_of(Config).decode({"mainEndpoint": None}) == Config()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"main_endpoint": None}, "no key `main_endpoint`; it has mainEndpoint"),
        ({"mainEndpoint": {}}, "lacks `port`"),
        ({"mainEndpoint": {"port": 13}}, "port 13 is unlucky"),
    ],
)
def test_a_wrong_config_is_refused(config, message):
    with pytest.raises(Error, match=message):
        shape_of(Config).decode(config)


@pytest.mark.parametrize(
    ("hint", "message"),
    [(set[str], "cannot hold"), (dict[int, str], "cannot hold"), (Endpoint | Tier, "apart"), (Tree, "contains itself")],
)
def test_a_type_that_json_cannot_spell_is_refused(hint, message):
    with pytest.raises(TypeError, match=message):
        shape_of(make_dataclass("Holder", [("value", hint)]))
