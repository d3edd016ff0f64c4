"""Compiles the simulator's C++ on first use, once for each torch build."""

import fcntl
import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from .errors import SimulatorError

SOURCES = Path(__file__).parent / "csrc"

logger = logging.getLogger(__name__)


def library_path(sources: Path = SOURCES) -> Path:
    """The compiled library for the running torch, built now unless it is in the cache."""
    # Only torch can be counted on here, since `hpu-sim` also runs other environments' Pythons.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "hpu-patches" / "simulator"
    library = folder / f"torch-{torch.__version__}-{_fingerprint(sources)}.so"
    if library.exists():
        return library
    compiler = _find_compiler()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The system drops this lock when its holder dies, so a killed build blocks nobody.
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                _build(compiler, sources, library)
    except OSError as error:
        raise SimulatorError(
            f"Cannot build the simulated hpu device in {folder}: {error}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from None
    return library


def _flags() -> list[str]:
    abi = int(torch.compiled_with_cxx11_abi())
    return ["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]


def _fingerprint(sources: Path) -> str:
    build = (torch.version.git_version, platform.machine(), platform.libc_ver(), _flags())
    digest = hashlib.sha256(repr(build).encode())
    for source in sorted([*sources.glob("*.cpp"), *sources.glob("*.h")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _find_compiler() -> list[str]:
    if sys.platform != "linux":
        raise SimulatorError("The simulated hpu device runs on Linux only.")
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    problem = f"CXX names {chosen[0]!r}, which was not found" if chosen else "none is on PATH"
    raise SimulatorError(
        f"The simulated hpu device needs a C++20 compiler, and {problem}. "
        "Install g++ (`apt install g++` or `dnf install gcc-c++`), or set CXX to a compiler."
    )


def _build(compiler: list[str], sources: Path, library: Path) -> None:
    logger.warning("Compiling the simulated hpu device for torch %s, once.", torch.__version__)
    root = Path(torch.__file__).parent
    # Parsing torch's headers is most of the work, so the files are compiled as one unit.
    unit = "".join(f"#include <{source.name}>\n" for source in sorted(sources.glob("*.cpp")))
    # A killed build's compiler can outlive it, so each build writes to a place of its own.
    with tempfile.TemporaryDirectory(dir=library.parent, prefix="building-") as scratch:
        output = Path(scratch) / library.name
        command = [*compiler, *_flags(), f"-I{sources}", "-isystem", str(root / "include")]
        command += [
            "-x",
            "c++",
            "-",
            "-o",
            str(output),
            f"-L{root / 'lib'}",
            "-lc10",
            "-ltorch_cpu",
        ]
        result = subprocess.run(command, input=unit, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise SimulatorError(
                f"{compiler[0]} could not compile the simulated hpu device for torch "
                f"{torch.__version__}. It needs C++20 and torch 2.11 to 2.14.\n"
                f"{result.stderr[:4000]}"
            )
        output.replace(library)
