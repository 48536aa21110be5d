"""What this machine has, and how to get the most from it: devices, cores and number formats."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow
import torch

# What `configured` sets, and what Trainer sets for `full_determinism`.
_VARIABLES = (
    "RAYON_NUM_THREADS CUDA_LAUNCH_BLOCKING CUBLAS_WORKSPACE_CONFIG ASCEND_LAUNCH_BLOCKING HCCL_DETERMINISTIC "
    "FLASH_ATTENTION_DETERMINISTIC"
).split()


def placement(use_cpu: bool | None) -> tuple[bool, bool]:
    """Tell whether a run is on a CUDA device, and whether on the CPU. It may be on neither."""
    on_gpu = torch.cuda.is_available() and not use_cpu
    on_mps = torch.backends.mps.is_available() and "WORLD_SIZE" not in os.environ
    return on_gpu, bool(use_cpu) or not (on_gpu or on_mps)


def allow_tf32(allowed: bool) -> None:
    """Switch TF32, which keeps three digits of each factor: enough to train with, too few for a result to repeat."""
    if torch.cuda.is_available():
        # transformers sets this, and cuDNN would inherit it.
        torch.backends.fp32_precision = "none"  # type: ignore[attr-defined]
        torch.set_float32_matmul_precision("high" if allowed else "highest")
        torch.backends.cudnn.allow_tf32 = allowed


def cpu_has_bf16() -> bool:
    """Tell whether the CPU computes in bfloat16. Emulating it is several times slower than float32."""
    if not hasattr(torch.cpu, "get_capabilities"):  # an older torch
        return torch.cpu._is_avx512_bf16_supported()
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def gpu_has_bf16() -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False)


def processor_name() -> str:
    capabilities: dict[str, str] = getattr(torch.cpu, "get_capabilities", dict)()
    return capabilities.get("cpu_name") or platform.machine()


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


@contextmanager
def configured(threads: int) -> Iterator[None]:
    """Work on `threads` threads, without TF32. Afterwards the process has the settings that it had before.

    A generator must not yield inside it, or its caller would run under these settings.
    """
    with restoring():
        torch.set_num_threads(threads)
        pyarrow.set_cpu_count(threads)
        os.environ.setdefault("RAYON_NUM_THREADS", str(threads))  # the tokenizers library reads it at its first use
        allow_tf32(False)
        yield


@contextmanager
def restoring() -> Iterator[None]:
    """Undo what we, transformers and Accelerate set for the whole process."""
    cudnn = torch.backends.cudnn
    torch_threads, arrow_threads = torch.get_num_threads(), pyarrow.cpu_count()
    variables = {name: os.environ.get(name) for name in _VARIABLES}
    cudnn_flags = cudnn.deterministic, cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with _restoring_tf32():
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = cudnn_flags
        if torch.are_deterministic_algorithms_enabled():  # only then, since this call imports the compiler
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        torch.set_num_threads(torch_threads)
        pyarrow.set_cpu_count(arrow_threads)


@contextmanager
def using_tf32(allowed: bool) -> Iterator[None]:
    with _restoring_tf32():
        allow_tf32(allowed)
        yield


@contextmanager
def _restoring_tf32() -> Iterator[None]:
    before = _Tf32Flags.read()
    try:
        yield
    finally:
        if _Tf32Flags.read() != before:
            before.write()


class _Tf32Flags(NamedTuple):
    """torch has two sets of flags, and refuses to read the older while the newer contradict them."""

    matmul: str
    cudnn: bool
    precisions: list[str]  # the newer

    @staticmethod
    def _scopes() -> list[Any]:
        """List all that has an `fp32_precision`. One that is "none" inherits from one before it."""
        backends: Any = torch.backends
        cudnn = backends.cudnn
        return [backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul]

    @classmethod
    def read(cls) -> "_Tf32Flags":
        matmul, cudnn = "highest", True  # torch's defaults, which a user of the newer flags has left alone
        with suppress(RuntimeError):
            matmul = torch.get_float32_matmul_precision()
        with suppress(RuntimeError):
            cudnn = torch.backends.cudnn.allow_tf32
        return cls(matmul, cudnn, [scope.fp32_precision for scope in cls._scopes()])

    def write(self) -> None:
        torch.set_float32_matmul_precision(self.matmul)
        torch.backends.cudnn.allow_tf32 = self.cudnn
        for scope, precision in zip(self._scopes(), self.precisions, strict=True):
            scope.fp32_precision = "none"
            if scope.fp32_precision != precision:
                scope.fp32_precision = precision
