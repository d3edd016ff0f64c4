"""`hpu-patches completion`: print a script with which a shell completes the command line."""

import argparse
from pathlib import Path

import shtab

from hpu_patches.cli import COMMANDS, make_parser
from hpu_patches.paths import output_path
from hpu_patches.rules.kinds import Kind

EXAMPLES = """
hpu-patches completion bash > ~/.local/share/bash-completion/completions/hpu-patches
hpu-patches completion zsh > ~/.zfunc/_hpu-patches    # a folder in $fpath
"""
# These take a path among other things.
_MAY_BE_PATHS = ("vllm", "since", "vllm_repo", "exclude")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="the shell to write it for")


def run(args: argparse.Namespace) -> int:
    parser, commands = make_parser(COMMANDS)
    for action in (action for command in commands for action in command._actions):
        if action.type in (Path, output_path) or action.dest in _MAY_BE_PATHS:
            action.complete = shtab.FILE  # type: ignore[attr-defined]
        elif action.metavar == "KIND":
            action.choices = list(map(str, Kind))
    print(shtab.complete(parser, args.shell))
    return 0
