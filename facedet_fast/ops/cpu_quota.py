"""The CPU time that a container allows, which the count of visible cores does not show."""

import math
import os


def quota_cores(cgroups: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> int | None:
    """The tightest quota of this process's control groups, rounded up to cores. None if none."""
    quotas = []
    for line in _read(cgroups).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. Each ancestor's quota binds too, and a container may
        # see only its own group, as the root.
        names = [name for name in group.split("/") if name]
        for depth in range(len(names) + 1):
            quotas.append(_quota_in(os.path.join(mount, controllers, *names[:depth])))
    tightest = min(quotas, default=math.inf)
    return None if tightest == math.inf else math.ceil(tightest)


def _quota_in(folder: str) -> float:
    fields = _read(f"{folder}/cpu.max").split() or [
        _read(f"{folder}/cpu.cfs_quota_us"),
        _read(f"{folder}/cpu.cfs_period_us"),
    ]
    quota, period = fields
    return int(quota) / int(period) if quota.isdecimal() else math.inf  # or "max", or -1


def _read(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read().strip()
    except OSError:
        return ""
