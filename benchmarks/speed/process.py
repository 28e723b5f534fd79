"""Run one of the commands in a process of its own, and measure it."""

import re
import subprocess
import sys
import time
from dataclasses import dataclass

from runtime.errors import InputError

# getrusage would report the parent's peak, which a child inherits. /proc has the child's own.
_MEASURED = """
import atexit, pathlib, runpy, sys
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: status.exists() and print(status.read_text(), file=sys.stderr))
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""


@dataclass(frozen=True)
class Measured:
    """A process's wall time and peak memory."""

    seconds: float
    megabytes: float  # NaN outside Linux


def run_module(*arguments: object) -> Measured:
    """Run `python -m` with these arguments."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURED, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - start
    if done.returncode:
        raise InputError(f"{arguments[0]} failed: {done.stderr.partition('Name:')[0][-600:]}")
    peak = re.search(r"VmHWM:\s*(\d+)", done.stderr)
    return Measured(elapsed, int(peak[1]) * 1024 / 1e6 if peak else float("nan"))
