"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The cores of the CPU affinity, or fewer under a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in cores, of this process's Linux control groups and of those above them."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu/{}/cpu.cfs_quota_us", "cpu/{}/cpu.cfs_period_us")
            for folder in (Path(group), *Path(group).parents):
                names = (x.format(folder) for x in (files if controllers else ("./{}/cpu.max",)))
                with suppress(OSError, ValueError):  # No such group in view, or a quota of "max".
                    text = " ".join((root / "sys/fs/cgroup" / x).read_text() for x in names)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        yield quota / period
