"""Creates a virtual environment that also sees the packages of the Python that runs this.

Unlike `--system-site-packages`, that works when the image's Python is in an environment itself.
"""

import site
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

PROGRAMS = {"pytest": "pytest", "vllm": "vllm.entrypoints.cli.main"}


def main(folder: str) -> None:
    if missing := [name for name in ("torch", "habana_frameworks", "vllm") if not find_spec(name)]:
        sys.exit(
            f"HPU_PATCHES_DEVICE=gaudi uses the packages of {sys.executable}, which lacks "
            f"{', '.join(missing)}. See docs/gaudi.md."
        )
    venv.create(folder, with_pip=True, symlinks=True)
    packages = next(Path(folder).glob("lib/python*/site-packages"))
    lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    (packages / "0-image.pth").write_text("".join(lines))  # These are read in order of name.
    # pip makes no program for a package that the image has already.
    programs = Path(folder, "bin").absolute()
    for name, module in PROGRAMS.items():
        (programs / name).write_text(f'#!/bin/sh\nexec "{programs}/python" -m {module} "$@"\n')
        (programs / name).chmod(0o755)


if __name__ == "__main__":
    main(sys.argv[1])
