"""`hpu-patches cache`: show, prune or clear what the commands have cached."""

import argparse
from collections import Counter

from hpu_patches.errors import printable
from hpu_patches.sources import cache_folder, pruning

EXAMPLES = f"""
hpu-patches cache          # where it is, and what it holds
hpu-patches cache prune    # bring it under its bound now, which {pruning.LIMIT_VARIABLE} sets
hpu-patches cache clear
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("show", "dir", "prune", "clear"),
        default="show",
        help="`dir` prints only the folder (default: show)",
    )


def run(args: argparse.Namespace) -> int:
    folder = printable(cache_folder())
    if args.action == "dir":
        print(folder)
    elif args.action == "show":
        sizes: Counter[str] = Counter()
        for item in pruning.items():
            sizes[item.section] += item.size
        print(f"{folder} holds {_size(sizes.total())}, of at most {_size(pruning.limit())}.")
        for section, size in sizes.most_common():
            print(f"  {_size(size):>9}  {printable(section)}")
    else:
        freed = pruning.prune() if args.action == "prune" else pruning.clear()
        print(f"Removed {_size(freed)} from {folder}.")
    return 0


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
