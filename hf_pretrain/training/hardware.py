"""What this machine has, and how to get the most from it: devices, cores, number formats and the heap."""

import ctypes
import os
import platform
from pathlib import Path

import pyarrow
import torch

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # a container's: "200000 100000" is two cores, and "max 100000" is all


def placement(use_cpu: bool | None) -> tuple[bool, bool]:
    """Whether a run is on a CUDA device, and whether on the CPU. It may be on neither."""
    on_gpu = torch.cuda.is_available() and not use_cpu
    on_mps = torch.backends.mps.is_available() and "WORLD_SIZE" not in os.environ
    return on_gpu, bool(use_cpu) or not (on_gpu or on_mps)


def allow_tf32(allowed: bool) -> None:
    """TF32 keeps three digits of each factor: enough to train with, too few for a result that must repeat."""
    if torch.cuda.is_available():
        # transformers sets this, and cuDNN would inherit it.
        torch.backends.fp32_precision = "none"  # type: ignore[attr-defined]
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit() and int(asked) > 0:
        return int(asked)
    return usable_cores()


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, quota // period))


def use_cpu_well(threads: int) -> None:
    torch.set_num_threads(threads)
    pyarrow.set_cpu_count(threads)
    os.environ.setdefault("RAYON_NUM_THREADS", str(threads))  # the tokenizers library
    if platform.libc_ver()[0] == "glibc":
        # glibc gives each large tensor fresh pages and returns them at once. Faulting them in again on every step
        # costs a small model a third of its time, so let the heap keep them.
        mmap_threshold, trim_threshold = -3, -1
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 256 << 20)
        libc.mallopt(trim_threshold, 1 << 30)


def cpu_has_bf16() -> bool:
    """Where the CPU only emulates bfloat16, it is several times slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
