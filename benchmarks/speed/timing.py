"""Time several things side by side, so that the machine's drift falls on all alike."""

import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from runtime.arrays import Array

Call = Callable[[], object]
_TURN = 0.1  # seconds


def seconds(call: Call) -> float:
    """Return the wall time of one call."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_time(call: Call) -> float:
    """The least of three runs, and of as many more as fit in a turn."""
    times = [seconds(call) for _ in range(3)]
    return min(times + [seconds(call) for _ in range(int(_TURN / min(times)))])


def interleave(calls: Mapping[str, Call], duration: float) -> dict[str, Array]:
    """Each call's times in seconds. A call must return only when its work is done."""
    typical = {name: min(seconds(call) for _ in range(2)) for name, call in calls.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    end, turn = time.perf_counter() + duration, 0
    while turn < 3 or time.perf_counter() < end:
        for name, call in calls.items():
            time.sleep(0.03)  # until the previous side's threads have stopped spinning
            if typical[name] < _TURN / 2:
                call()  # the others have taken its caches and threads
            elif len(times[name]) >= 3 and turn % int(1 + typical[name] / (2 * _TURN)):
                continue  # slow calls sit turns out, or they would take all the time
            times[name] += [seconds(call) for _ in range(max(1, int(_TURN / typical[name])))]
        turn += 1
    return {name: np.array(values) for name, values in times.items()}


def processor() -> str:
    """Return the processor's name, with the vector instructions that matter here."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    wanted = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "asimddp")
    flags = [flag.upper() for flag in wanted if re.search(rf"\b{flag}\b", text)]
    model = name[1] if name else platform.machine()
    return f"{model} ({', '.join(flags)})" if flags else model


def synthetic_images(count: int, shape: tuple[int, ...]) -> Array:
    """Blocks of random colour. A network's time does not depend on what it is shown."""
    coarse = np.random.default_rng(0).integers(0, 256, (count, 8, 8, shape[2]), np.uint8)
    rows, columns = (np.arange(side) * 8 // side for side in shape[:2])
    return np.ascontiguousarray(coarse[:, rows][:, :, columns])
