"""Fit out-of-distribution scorers to an exported network."""

from typing import TYPE_CHECKING, Any

from calibrate.options import Options
from runtime.errors import import_lazily

if TYPE_CHECKING:
    from calibrate.findings import Calibrated
    from calibrate.pipeline import calibrate, check_false_alarms
    from calibrate.standalone.compiler import write_standalone

__all__ = ["Calibrated", "Options", "calibrate", "check_false_alarms", "write_standalone"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return import_lazily(
        f"calibrate.{'standalone.compiler' if name == 'write_standalone' else 'pipeline'}", name
    )
