"""`make prove`: each entry's proof must pass with the entry on, and fail with it off.

An entry whose proof passes without it is removable, or needs a better proof.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from packaging.version import Version

from hpu_patches.errors import InputError
from hpu_patches.manifest import default_manifest_path, load_manifest, select
from hpu_patches.manifest.selection import named_entries
from hpu_patches.settings import DISABLE_VARIABLE

# Each run needs a process of its own, and these imports would be most of its time. None of them
# imports vLLM. The first sets the variables that the others read.
PRELOADED = ["tests.conftest", "torch._dynamo", "transformers.modeling_utils", "openai", "fastapi"]
SECONDS_TO_EXIT = 60


class Outcome(NamedTuple):
    state: str  # passed, failed, or skipped if the proof did not run
    detail: str = ""


def _run_pytest(proofs, disabled, folder):
    import pytest

    os.environ[DISABLE_VARIABLE] = disabled
    with Path(folder, "output").open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    options = ["-p", "no:cacheprovider", "--tb=line", f"--junit-xml={folder}/report.xml"]
    sys.exit(pytest.main([*proofs, *options, *(["--exitfirst"] if disabled else [])]))


def run(proofs, disabled=""):
    """The outcome of each proof, from one new process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=_run_pytest, args=(proofs, disabled, folder))
        process.start()
        report = Path(folder, "report.xml")
        while process.is_alive() and not report.exists():
            process.join(1)
        # pytest's own time limit does not cover an exit that a broken engine holds up.
        process.join(SECONDS_TO_EXIT)
        if process.is_alive():
            process.kill()
            return dict.fromkeys(proofs, Outcome("failed", "its process did not end"))
        if process.exitcode < 0:
            return dict.fromkeys(proofs, Outcome("failed", signal.strsignal(-process.exitcode)))
        if process.exitcode > 1:  # pytest could not run them.
            output = Path(folder, "output").read_text().splitlines()
            cause = next((line for line in output if line.startswith("ERROR")), output[-1])
            return dict.fromkeys(proofs, Outcome("skipped", cause))
        cases = list(ElementTree.parse(report).iter("testcase"))
    return {proof: _outcome([case for case in cases if _is_of(case, proof)]) for proof in proofs}


def _is_of(case, proof):
    name = f"{case.get('classname')}.{case.get('name')}"
    wanted = proof.replace(".py::", ".").replace("::", ".").replace("/", ".")
    return name == wanted or name.startswith(f"{wanted}[")


def _outcome(cases):
    for case in cases:
        for fault in (*case.iter("failure"), *case.iter("error")):
            message = fault.get("message").removeprefix('failed on setup with "')
            return Outcome("failed", message.splitlines()[0])
    if any(case.find("skipped") is None for case in cases):
        return Outcome("passed")
    return Outcome("skipped", cases[0].find("skipped").get("message") if cases else "not found")


def verdict(entry, on):
    if entry.proof is None:
        return "UNPROVEN", "it names no proof"
    if on[entry.proof].state != "passed":
        return "BROKEN", f"its proof {on[entry.proof].state} with it: {on[entry.proof].detail}"
    off = run([entry.proof], entry.id)[entry.proof]
    if off.state == "passed":
        return "REMOVABLE", f"{entry.proof} passes without it"
    return ("needed" if off.state == "failed" else "UNPROVEN"), off.detail


def main():
    parser = argparse.ArgumentParser(prog="make prove", description=__doc__)
    parser.add_argument("ids", nargs="*", help="only these entries")
    parser.add_argument("--overlay", action="append", default=[], type=Path)
    parser.add_argument("-n", dest="jobs", type=int, default=1, help="proofs to run at a time")
    arguments = parser.parse_args()
    release = Version(metadata.version("vllm").partition("+")[0])
    try:
        manifest = load_manifest(default_manifest_path(), arguments.overlay)
        named_entries(manifest, arguments.ids, "The command")
    except InputError as error:
        parser.exit(2, f"{error}\n")
    os.environ["HPU_PATCHES_OVERLAY"] = os.pathsep.join(map(str, arguments.overlay))
    entries = [
        entry
        for entry, applies, _ in select(manifest, release)
        if applies and (not arguments.ids or entry.id in arguments.ids)
    ]
    proofs = sorted({entry.proof for entry in entries if entry.proof})
    print(f"vLLM {release}: running {len(proofs)} proofs with every entry on", flush=True)
    by_file = [list(some) for _, some in groupby(proofs, lambda proof: proof.partition("::")[0])]
    needed = 0
    with ThreadPoolExecutor(arguments.jobs or 1) as pool:
        on = {}
        for some in pool.map(run, by_file):
            on |= some
            print(f"{len(on)} of {len(proofs)} have run", flush=True)
        verdicts = pool.map(lambda entry: verdict(entry, on), entries)
        for entry, (word, why) in zip(entries, verdicts, strict=True):
            needed += word == "needed"
            print(f"{word:9} {entry.id:38} {why[:110] if word == 'needed' else why}", flush=True)
    print(f"vLLM {release}: {needed} of {len(entries)} entries are shown to be needed.")
    return int(needed < len(entries))


if __name__ == "__main__":
    sys.exit(main())
