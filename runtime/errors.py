"""The errors that users are meant to read."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """A file, image or option cannot be used. The message names the cause and the remedy."""


class MissingExtraError(ImportError):
    """An optional part of the install is absent. The message holds the pip command."""


class InternalError(RuntimeError):
    """oodgate itself is at fault. The exception that it was raised from has the details."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the pip command that fixes it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed. Run: pip install "oodgate[{extra}]"'
        ) from error


def extra_for_tools() -> str:
    """`all` brings onnxruntime, which would overwrite the files of onnxruntime-gpu."""
    return "tools" if importlib.util.find_spec("onnxruntime") else "all"


def import_lazily(module: str, name: str) -> Any:
    """For a package's public names: `python -m` imports the package before it can catch errors."""
    with needs_extra(extra_for_tools()):
        return getattr(importlib.import_module(module), name)


@contextmanager
def refusing(problem: str, remedy: str = "") -> Iterator[None]:
    """Report any failure of a third-party parser as an InputError.

    Pillow, protobuf, pickle and onnxruntime raise dozens of exception types on damaged files,
    with no common base.
    """
    try:
        yield
    except InputError, InternalError, ImportError:
        raise
    except PermissionError as error:
        raise InputError(f"{error.filename} may not be read. Check its permissions.") from error
    except MemoryError as error:
        # A damaged length field can ask for any amount.
        raise InputError(f"Memory ran out. If plenty is free, {problem}.") from error
    except Exception as error:
        raise InputError(f"{problem} ({brief(error)}). {remedy}".strip()) from error


def brief(error: BaseException) -> str:
    """The first line of an exception's message, short enough to quote."""
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return line[:200].rstrip(". ")
