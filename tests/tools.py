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
