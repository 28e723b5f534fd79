"""Rewrite a trained classifier into ONNX that also emits its latent and batch-norm statistics."""

from typing import TYPE_CHECKING, Any

from export.options import Options
from runtime.errors import needs_extra

if TYPE_CHECKING:
    from export.pipeline import Exported, export

__all__ = ["Exported", "Options", "export"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command can answer a missing extra without a traceback.
    if name not in __all__:
        raise AttributeError(name)
    with needs_extra("all"):
        import export.pipeline as pipeline
    return getattr(pipeline, name)
