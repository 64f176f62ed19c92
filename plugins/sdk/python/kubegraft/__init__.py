"""Kubernetes controllers as kubegraft plugins.

A plugin is a module with a function `describe`, which returns its `Manifest`.
"""

from . import charts, conditions, discovery, events, filters, keys, kinds, log, mappings, objects, state
from ._host import namespace, plugin_name
from .admission import Admission, FieldError
from .api import Api
from .conversion import Conversion, Spoke
from .errors import (
    AlreadyExistsError,
    ApiError,
    ConflictError,
    Error,
    ForbiddenError,
    InvalidError,
    KindNotServedError,
    NotFoundError,
    TerminalError,
)
from .index import FieldIndex
from .manifest import Capabilities, Controller, Finalizer, Limits, Manifest, Requeue, Rule, Watch
from .mappings import WatchEvent
from .metrics import Counter, Gauge, Histogram
from .names import Cluster, Key, Kind, Object
from .webhooks import Defaulter, Validator

__all__ = [
    "Admission",
    "AlreadyExistsError",
    "Api",
    "ApiError",
    "Capabilities",
    "Cluster",
    "ConflictError",
    "Controller",
    "Conversion",
    "Counter",
    "Defaulter",
    "Error",
    "FieldError",
    "FieldIndex",
    "Finalizer",
    "ForbiddenError",
    "Gauge",
    "Histogram",
    "InvalidError",
    "Key",
    "Kind",
    "KindNotServedError",
    "Limits",
    "Manifest",
    "NotFoundError",
    "Object",
    "Requeue",
    "Rule",
    "Spoke",
    "TerminalError",
    "Validator",
    "Watch",
    "WatchEvent",
    "charts",
    "conditions",
    "discovery",
    "events",
    "filters",
    "keys",
    "kinds",
    "log",
    "mappings",
    "namespace",
    "objects",
    "plugin_name",
    "state",
]
