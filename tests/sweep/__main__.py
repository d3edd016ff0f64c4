"""`make sweep`: compares a tiny model of each architecture with transformers."""

import argparse
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from importlib import metadata
from itertools import repeat
from pathlib import Path

import tests.conftest  # noqa: F401  It sets the variables that torch and transformers read.
from tests.sweep import records
from tests.sweep.registry import architectures
from tests.sweep.running import sweep


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="architectures or kinds, with wildcards")
    parser.add_argument("-n", type=int, default=1, help="the number of processes")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--settings", action="store_true", help="change each setting in turn")
    mode.add_argument("--write", action="store_true", help="update the record and the docs")
    args = parser.parse_args()
    release = metadata.version("vllm")
    chosen = [
        each
        for each in architectures()
        if any(fnmatch(each.name, name) or each.kind == name for name in args.names or ["*"])
    ]
    if args.settings:
        chosen = [each for each in chosen if each.kind == "text" and each.has_own_code]
    if not chosen:
        parser.error(f"vLLM {release} and transformers share no such architecture")
    (logs := Path(".venvs", "sweep", release)).mkdir(parents=True, exist_ok=True)
    jobs, found = max(args.n, 1), {}
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        shares = [chosen[n::jobs] for n in range(jobs)]
        for part in pool.map(sweep, shares, repeat(logs), repeat(args.settings)):
            found |= part
    if args.write:
        records.write(release, found)
    counts = Counter(record["status"] for record in found.values())
    print(f"vLLM {release}:", ", ".join(f"{n} {status}" for status, n in counts.most_common()))
    broken_ways_out = [
        status
        for each in found.values()
        for status in each.get("with", {}).values()
        if status != "passed"
    ]
    if failed := counts["wrong"] + counts["crashed"] + len(broken_ways_out):
        print(f"The engines' logs are in {logs}.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
