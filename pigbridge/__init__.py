"""Area, weight and distance walked for each pig, from a fixed camera over the pen.

Public names are imported lazily, so importing the package is fast and has no side effects. The library logs to the
`pigbridge` logger, and never prints or exits. Every expected failure is a `PigbridgeError`.
"""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from pigbridge.errors import InputError, PigbridgeError, StoreError, VideoError

if TYPE_CHECKING:
    from pigbridge.api.bridge import Bridge
    from pigbridge.api.delete import forget
    from pigbridge.api.report import export, report
    from pigbridge.api.run import run
    from pigbridge.api.status import status
    from pigbridge.diagnostics import Diagnostic
    from pigbridge.health.alert import Alert
    from pigbridge.pen.config import Pen
    from pigbridge.reports.results import Results
    from pigbridge.reports.status import Status
    from pigbridge.vision.image_inference import detect, segment
    from pigbridge.vision.model import Model

__version__ = "0.2.0"
__all__ = [
    "Alert",
    "Bridge",
    "Diagnostic",
    "InputError",
    "Model",
    "Pen",
    "PigbridgeError",
    "Results",
    "Status",
    "StoreError",
    "VideoError",
    "detect",
    "export",
    "forget",
    "report",
    "run",
    "segment",
    "status",
]
_MODULE_BY_NAME = {
    "Alert": "health.alert",
    "Bridge": "api.bridge",
    "Diagnostic": "diagnostics",
    "Model": "vision.model",
    "Pen": "pen.config",
    "Results": "reports.results",
    "detect": "vision.image_inference",
    "export": "api.report",
    "report": "api.report",
    "forget": "api.delete",
    "status": "api.status",
    "Status": "reports.status",
    "run": "api.run",
    "segment": "vision.image_inference",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'pigbridge' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pigbridge.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
