"""The CPU and memory limits of this process.

They are read from cgroups, because libraries report the host's resources, not the container's.
"""

import ctypes
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.hints import Hint

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_V2_PREFIX = "0::/"
_M_ARENA_MAX = -8  # From malloc.h.


def get_cpu_count(cgroup_root: Path = _CGROUP_ROOT) -> int:
    """Return the number of cores that this process may use.

    That is its CPU affinity, capped by every CPU quota under `cgroup_root`, rounded up.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    quotas = [_read_fields(directory / "cpu.max") for directory in _iterate_cgroups(cgroup_root)]
    v1_quota = _read_fields(cgroup_root / "cpu/cpu.cfs_quota_us")
    v1_period = _read_fields(cgroup_root / "cpu/cpu.cfs_period_us")
    quotas.append(v1_quota + v1_period)
    limits = [core_count or 1]
    for fields in quotas:
        match fields:
            case [quota, period] if quota.isdigit():  # "max" and "-1" mean unlimited.
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def get_memory_limit(cgroup_root: Path = _CGROUP_ROOT) -> int:
    """Return the lowest of the memory limits under `cgroup_root` and the host's RAM, in bytes."""
    paths = [directory / "memory.max" for directory in _iterate_cgroups(cgroup_root)]
    paths.append(cgroup_root / "memory/memory.limit_in_bytes")
    limits = [int(field) for path in paths for field in _read_fields(path) if field.isdigit()]
    return min([int(psutil.virtual_memory().total), *limits])


def get_resident_memory() -> int:
    """Return the resident set size of this process, in bytes."""
    return int(psutil.Process().memory_info().rss)


def get_private_memory() -> int:
    """Return the resident set size in bytes, excluding mapped files, which the kernel can evict."""
    memory_info = psutil.Process().memory_info()
    return int(memory_info.rss - getattr(memory_info, "shared", 0))  # Only Linux reports `shared`.


def use_single_malloc_arena() -> None:
    """Make all threads share one malloc arena. Otherwise each arena retains its peak size.

    Call this before any thread starts. It has an effect only with glibc.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def trim_malloc_heap() -> None:
    """Return the heap's free pages to the operating system. It has an effect only with glibc."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def require_memory(
    subject: str,
    required_bytes: int,
    limit_bytes: int,
    error_class: type[AnalyticsError] = AnalyticsError,
) -> None:
    """Raise `error_class` if `required_bytes` exceeds `limit_bytes`.

    `subject` names what needs the memory, and starts the message.
    """
    if required_bytes > limit_bytes:
        raise error_class(
            f"{subject} would need about {format_bytes(required_bytes)} of memory, and the "
            f"limit is {format_bytes(limit_bytes)}",
            Hint("raise {} if the machine has more", "memory_limit"),
            code=ErrorCode.OUT_OF_MEMORY,
        )


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in decimal units, such as `1.5 GB` or `300 MB`."""
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def _iterate_cgroups(cgroup_root: Path) -> Iterator[Path]:
    """Yield `cgroup_root`, and the directories of this process's v2 cgroup and its ancestors."""
    yield cgroup_root
    for line in _read_fields(_PROCESS_CGROUP_FILE):
        if line.startswith(_CGROUP_V2_PREFIX):
            cgroup = Path(line.removeprefix(_CGROUP_V2_PREFIX))
            yield from (cgroup_root / directory for directory in (cgroup, *cgroup.parents))


def _read_fields(path: Path) -> list[str]:
    """Return the whitespace-separated fields of `path`, or an empty list if it is unreadable."""
    return path.read_text().split() if os.access(path, os.R_OK) else []
