"""Tests that need outside tools skip without them, except where .ci/run has installed them."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def need(found, what):
    if not found:
        stop = pytest.fail if os.environ.get("OODGATE_REQUIRE_TOOLS") else pytest.skip
        stop(f"needs {what}, which .ci/run installs")
    return found


def edge_python():
    return need(os.environ.get("OODGATE_EDGE_PYTHON"), "the edge install")


def in_new_home(folder):
    """The environment of a user who has set nothing, with an empty `folder`/home."""
    (folder / "home").mkdir()
    # onnxruntime also keeps quiet where it sees a CI service's variables.
    kept = ("PATH", "LD_LIBRARY_PATH", "SYSTEMROOT", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: os.environ[name] for name in kept if name in os.environ} | {
        "HOME": str(folder / "home")
    }
