"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """Return the machine's cores, or fewer under `taskset` or a container's CPU quota."""
    return min([os.process_cpu_count() or 1, *_quotas()])


def cores_are_limited() -> bool:
    """Return whether this process may use fewer cores than the machine has."""
    return cores() < (os.cpu_count() or 1)


@cache
def _quotas() -> list[int]:
    """The quota, in whole cores, of the process's control group and of each group above it."""
    quotas = []
    for folder in _group_folders():
        # Version 2 of control groups has both numbers in one file, and version 1 a file for each.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if all(os.access(folder / name, os.R_OK) for name in names):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if quota not in ("max", "-1"):
                    quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _group_folders() -> Iterator[Path]:
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (_GROUPS / controllers / part for part in (relative, *relative.parents))
