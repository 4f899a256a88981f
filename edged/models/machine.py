"""What this machine offers: cores, a GPU, and an allocator that can give memory back."""

import ctypes
import hashlib
import math
import os
import platform
from pathlib import Path

import onnxruntime as ort

from edged.errors import ModelError
from edged.models.network import CUDA, open_session, session_options

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, within the CPU quota of its cgroup and of those above it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # The first is cgroup v2's.
            match " ".join(_text(folder / name) for name in files).split():
                case [quota, period] if quota.isdigit():
                    cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def machine_id() -> str:
    """Changes with whatever an optimised graph depends on: the runtime and the CPU's instructions."""
    lines = _text(Path("/proc/cpuinfo")).splitlines()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return hashlib.sha256(f"{ort.__version__} {platform.machine()} {features}".encode()).hexdigest()[:8]


def use_cuda(device: str) -> bool:
    """Resolve `auto`, `cpu` or `cuda`. Asking for CUDA where it does not work is an error."""
    if device == "cpu":
        return False
    try:
        _start_cuda()
    except ModelError as error:
        if device == "cuda":
            raise ModelError(f"--device cuda needs a working GPU: {error}") from None
        return False
    return True


def _start_cuda() -> None:
    if CUDA not in ort.get_available_providers():
        raise ModelError("this build of ONNX Runtime has no CUDA support")
    try:  # Asked first, because the CUDA libraries take seconds and gigabytes to load.
        if code := ctypes.CDLL("libcuda.so.1").cuInit(0):
            raise ModelError(f"the NVIDIA driver found no usable GPU (error {code})")
    except OSError:
        raise ModelError("no NVIDIA driver is installed") from None
    ort.preload_dlls()
    open_session(_smallest_graph(), session_options(), cuda=True)


def _smallest_graph() -> bytes:
    from onnx import parser  # Slow to import, and needed only with a GPU.

    text = '<ir_version: 8, opset_import: ["": 17]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'
    return bytes(parser.parse_model(text).SerializeToString())


def tune_allocator(cores: int) -> None:
    """Left alone, glibc gives each of gRPC's threads a heap that stays as large as the largest photo it has seen."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, cores + 1)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 8_000_000)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 16_000_000)


def return_freed_memory() -> None:
    """glibc keeps what is freed in the middle of a heap until it is asked."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _text(path: Path) -> str:
    return path.read_text() if path.is_file() else ""
