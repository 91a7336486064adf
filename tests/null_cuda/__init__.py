"""A stand-in for a GPU: a CUDA runtime, driver and cuBLAS whose kernels do nothing.

Preloaded into a process, it lets everything above it run for real: PyTorch's argument and device checks,
FlashAttention's host code, the caching allocator, pinned memory, graph capture, Inductor, Triton and ptxas. It refuses
what a card would: waits and host copies inside a capture, bad grids, and too much shared memory.

It proves no numbers, because the device reads back as zeros. Nor does it show races, out-of-bounds reads or NCCL.
"""

import ctypes
import re
import shutil
import subprocess
import sysconfig
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

_LIBRARY = "libcuda.so.1"
_SOURCE = Path(__file__).with_name("null_cuda.cpp")
_TORCH = Path(find_spec("torch").origin).parent


def missing_requirement():
    """What this machine lacks to build the stand-in, or None."""
    for program in ("g++", "gcc", "nm"):
        if not shutil.which(program):
            return program
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python.h"
    if not (_TORCH / "lib/libtorch_cuda.so").exists() or not _cuda_headers() or not find_spec("triton"):
        return "the CUDA wheel of torch"
    if _cuda_headers().parent.name != "cu13":  # The signatures of a few calls changed after CUDA 12.
        return "the wheel of torch for CUDA 13"
    return None


def build(folder):
    """Compile the stand-in into `folder`, under each name by which it is looked for."""
    others = folder / "others.c"
    others.write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in _function_names()))
    triton_headers = Path(find_spec("triton").origin).parent / "backends/nvidia/include"
    compile = ["-std=c++17", "-w", f"-I{_cuda_headers()}", f"-I{triton_headers}", _SOURCE, "-x", "c", others]
    link = ["-shared", "-fPIC", f"-Wl,-soname,{_LIBRARY}", "-Wl,-Bsymbolic", "-o", folder / _LIBRARY]
    subprocess.run(["g++", *compile, *link], check=True)
    for name in ("libnvidia-ml.so.1", "libcuda.so"):
        (folder / name).symlink_to(_LIBRARY)


def environment(folder, architecture=90, memory_mib=81079):
    """The variables under which a process finds the stand-in built in `folder`. The default card is an H100."""
    return {
        "LD_PRELOAD": str(folder / _LIBRARY),
        "LD_LIBRARY_PATH": str(folder),
        "TRITON_LIBCUDA_PATH": str(folder),
        "CUDA_VISIBLE_DEVICES": "0",
        "NULL_CUDA_ARCHITECTURE": str(architecture),
        "NULL_CUDA_MEMORY_MIB": str(memory_mib),
        "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",  # There is no stand-in for cuDNN's attention.
        # Kernels that were tuned on made-up times must never reach a real card.
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "USE_PYTORCH_KERNEL_CACHE": "0",
    }


def take_counts():
    """In a process on the stand-in: what the device was asked to do since the last call, and how often."""
    take = ctypes.CDLL(_LIBRARY).null_cuda_take_counts
    take.restype = ctypes.c_char_p
    lines = (line.split(" ", 1) for line in take().decode().splitlines())
    return Counter({what: int(times) for times, what in lines})


def _cuda_headers():
    return next((path.parent for path in _TORCH.parent.glob("nvidia/*/include/cuda_runtime_api.h")), None)


def _function_names():
    """Every function of the runtime, the driver, cuBLAS and NVML that PyTorch or Triton may call."""
    libraries = [_TORCH / f"lib/lib{name}.so" for name in ("torch_cuda", "c10_cuda", "torch_python", "torch_cpu")]
    undefined = subprocess.check_output(["nm", "--dynamic", "--undefined-only", *libraries], text=True)
    runtime = re.findall(r" U ((?:__cuda|cuda|cublas)\w+)", undefined)
    # The driver and NVML are opened at run time, so their functions are not among the undefined symbols.
    driver = re.findall(r"\bcu[A-Z]\w+", (_cuda_headers() / "cuda.h").read_text())
    nvml = re.findall(r"\0(nvml\w+)(?=\0)", (_TORCH / "lib/libc10_cuda.so").read_text("latin-1"))
    return sorted({*runtime, *driver, *nvml, "nvmlInit"})
