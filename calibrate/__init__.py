"""Fit out-of-distribution scorers to an exported network."""

from typing import TYPE_CHECKING, Any

from calibrate.options import Options
from runtime.errors import import_lazily

if TYPE_CHECKING:
    from calibrate.pipeline import calibrate, check_false_alarms
    from calibrate.result import Calibrated
    from calibrate.standalone.compiler import write_standalone

__all__ = ["Calibrated", "Options", "calibrate", "check_false_alarms", "write_standalone"]

_MODULE_OF = {
    "Calibrated": "calibrate.result",
    "calibrate": "calibrate.pipeline",
    "check_false_alarms": "calibrate.pipeline",
    "write_standalone": "calibrate.standalone.compiler",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(name)
    return import_lazily(_MODULE_OF[name], name)
