"""Devices, the doctor's report, and the settings, which hold for the whole process."""

import json
import os
from typing import Any

from ferry import _native

__version__ = _native.version()

os.register_at_fork(after_in_child=_native.after_fork)


def devices() -> list[str]:
    """The names of those that work, with "cpu" first."""
    return [_native.device_name(index) for index in range(_native.device_count())]


def default_device() -> str:
    """The one that "auto" stands for."""
    return _native.default_device()


def doctor() -> dict[str, Any]:
    """What `ferry doctor --json` prints: what works on this machine, and why the rest does not."""
    report: dict[str, Any] = json.loads(_native.doctor_report_json())
    return report


def doctor_report() -> str:
    """What `ferry doctor` prints."""
    return _native.doctor_report()


def set_allow_tf32(allow: bool) -> None:
    """Lets f32 convolutions and matrix products round their factors to TF32. Off at first."""
    _native.set_allow_tf32(allow)


def set_deterministic(deterministic: bool) -> None:
    """Keeps to kernels that give the same bits on every run. Off at first."""
    _native.set_deterministic(deterministic)


def set_find_nan(find: bool) -> None:
    """Has the first operation that gives NaN raise, with its name. It is slow, and off at first."""
    _native.set_find_nan(find)


def set_workspace_limit(bytes: int) -> None:
    """Keeps to algorithms that need at most this much temporary memory. It is 1 GiB at first."""
    _native.set_workspace_limit(bytes)


def set_threads(count: int) -> None:
    """How many threads each call uses on the CPU. With 0, as at first, it is one for each core."""
    _native.set_threads(count)


def set_cache_folder(folder: str | os.PathLike[str] | None) -> None:
    """Where tuning results and compiled kernels are kept between runs. None undoes it."""
    _native.set_cache_folder(os.fsencode(folder or ""))
