#!/usr/bin/env python3
"""Regenerate the .ptx beside each .cu that is named. Needs neither a GPU nor a CUDA toolkit.

    pip install nvidia-cuda-nvrtc-cu12==12.0.140
    scripts/compile_kernel.py $(git ls-files '*.cu' ':!examples/cpp' ':!crates/hazcat-c')

A driver refuses PTX of a newer version than its own. JetPack 5 has CUDA 11.4, which takes PTX 7.4,
so the output is marked as that. NVRTC uses nothing newer for so old a target, and `ptxas`, which
checks each instruction against the mark, can confirm it.
"""

import ctypes
import sys
from importlib import metadata
from pathlib import Path

PACKAGE = "nvidia-cuda-nvrtc-cu12"
VERSION = "12.0.140"
HEADERS = Path(__file__).resolve().parent.parent / "crates/hazcat-cuda/include"
OPTIONS = [b"--gpu-architecture=compute_50", b"--use_fast_math", b"-I" + bytes(HEADERS)]


def load_nvrtc() -> ctypes.CDLL:
    """Open the library in the pinned wheel."""
    try:
        wheel = metadata.distribution(PACKAGE)
    except metadata.PackageNotFoundError:
        wheel = None
    if wheel is None or wheel.version != VERSION:
        sys.exit(f"NVRTC {VERSION} is missing: pip install {PACKAGE}=={VERSION}")
    return ctypes.CDLL(str(wheel.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")))


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    """Return the program's "PTX" or "ProgramLog"."""
    size = ctypes.c_size_t()
    if nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size)):
        sys.exit(f"nvrtcGet{what}Size failed")
    text = ctypes.create_string_buffer(size.value)
    if nvrtc[f"nvrtcGet{what}"](program, text):
        sys.exit(f"nvrtcGet{what} failed")
    return text.value.decode()


def compile_file(nvrtc: ctypes.CDLL, source: Path) -> None:
    """Write the PTX of one source beside it."""
    program = ctypes.c_void_p()
    code, name = source.read_bytes(), source.name.encode()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), code, name, 0, None, None):
        sys.exit("nvrtcCreateProgram failed")
    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    failed = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options)
    sys.stderr.write(fetch(nvrtc, program, "ProgramLog"))
    if failed:
        sys.exit(f"{source} does not compile")
    ptx = fetch(nvrtc, program, "PTX").replace("\n.version 8.0\n", "\n.version 7.4\n")
    source.with_suffix(".ptx").write_text(ptx.rstrip() + "\n")


if __name__ == "__main__":
    library = load_nvrtc()
    for argument in sys.argv[1:]:
        compile_file(library, Path(argument))
