"""Fit out-of-distribution scorers to an exported network."""

from typing import TYPE_CHECKING, Any

from calibrate.options import Options
from runtime.errors import import_lazily

if TYPE_CHECKING:
    from calibrate.evaluation.existing import check_false_alarms, evaluate
    from calibrate.evaluation.measure import Evaluation
    from calibrate.pipeline import calibrate
    from calibrate.result import Calibrated
    from calibrate.standalone.compiler import write_standalone

__all__ = [
    "Calibrated",
    "Evaluation",
    "Options",
    "calibrate",
    "check_false_alarms",
    "evaluate",
    "write_standalone",
]

_MODULE_OF = {
    "Calibrated": "calibrate.result",
    "calibrate": "calibrate.pipeline",
    "check_false_alarms": "calibrate.evaluation.existing",
    "evaluate": "calibrate.evaluation.existing",
    "Evaluation": "calibrate.evaluation.measure",
    "write_standalone": "calibrate.standalone.compiler",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(name)
    return import_lazily(_MODULE_OF[name], name)
