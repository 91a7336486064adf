"""Choose the device and the precision, and say at once if this machine cannot provide them."""

import os
import re
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

from ..errors import InputError
from .config import EngineConfig


def placement(config: EngineConfig) -> tuple[torch.device, torch.dtype]:
    """On a GPU, this also makes it the current device and applies `gpu_memory_gb`."""
    if config.use_cpu or not torch.cuda.is_available():
        return torch.device("cpu"), torch.bfloat16 if config.bf16 else torch.float32
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    _require_kernels()
    dtype = _gpu_dtype(config.bf16)
    if config.compile is not False:
        _require_build_tools()
    if config.gpu_memory_gb:
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, config.gpu_memory_gb * 2**30 / total), device)
    return device, dtype


def _gpu_dtype(bf16: bool | None) -> torch.dtype:
    supported = torch.cuda.is_bf16_supported(including_emulation=False)
    if bf16 and not supported:
        raise InputError(
            f"bf16 needs a GPU of compute capability 8.0 or more, such as an A100 or an RTX 3090, and this is a "
            f"{torch.cuda.get_device_name()}; pass --bf16 false, which takes twice the memory"
        )
    return torch.bfloat16 if supported and bf16 is not False else torch.float32


def _require_kernels() -> None:
    """PyTorch itself only warns, and then fails at the first kernel."""
    architectures = torch.cuda.get_arch_list()
    if torch.version.cuda is None or not architectures:
        return
    major, minor = torch.cuda.get_device_capability()
    if not any(_runs_on(architecture, major, minor) for architecture in architectures):
        raise InputError(
            f"torch {torch.__version__} has no kernels for this {torch.cuda.get_device_name()} (sm_{major}{minor}), "
            f"only for {', '.join(architectures)}; install a build that has them from "
            "https://pytorch.org/get-started/locally (a V100 needs the one for CUDA 12.6), or pass --use_cpu"
        )


def _runs_on(architecture: str, major: int, minor: int) -> bool:
    """Machine code (sm_86) runs on later cards of the same major version, and PTX (compute_86) on all later cards."""
    built_major, built_minor = divmod(int(re.sub(r"\D", "", architecture)), 10)
    if architecture.startswith("sm_") and built_major != major:
        return False
    return (built_major, built_minor) <= (major, minor)


def _require_build_tools() -> None:
    """Triton builds a small C module for its kernels, and slim container images lack what that takes."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    missing = []
    if not find_spec("triton"):
        missing.append("Triton (pip install triton)")
    if not any(shutil.which(compiler) for compiler in compilers):
        missing.append(f"a C compiler ({' or '.join(compilers)}: apt install gcc, or name another in CC)")
    if not (_python_headers() / "Python.h").exists():
        missing.append(f"Python.h (in {_python_headers()}: apt install python{sysconfig.get_python_version()}-dev)")
    if missing:
        raise InputError(
            f"compiling for the GPU needs {' and '.join(missing)}; install what is missing, "
            "or pass --compile false, which is slower"
        )


def _python_headers() -> Path:
    """The folder in which Triton looks. Debian's own scheme names one under /usr/local, which Triton passes over."""
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    return Path(sysconfig.get_path("include", scheme))
