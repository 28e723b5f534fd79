"""Rewrite a trained classifier into ONNX that also emits its latent and batch-norm statistics."""

from typing import TYPE_CHECKING, Any

from export.options import Options
from runtime.errors import import_lazily

if TYPE_CHECKING:
    from export.pipeline import Exported, export

__all__ = ["Exported", "Options", "export"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return import_lazily("export.pipeline", name)
