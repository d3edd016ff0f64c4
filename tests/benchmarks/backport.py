"""How many of vLLM's bug fixes `backport` carries onto their parents, and whether exactly.

python -m tests.benchmarks.backport REPOSITORY [NEWEST_COMMIT]
"""

import ast
import gc
import sys
import tempfile
from pathlib import Path

from hpu_patches.manifest import load_manifest
from hpu_patches.rules.context import Context, vllm_package
from hpu_patches.sources import Repository, open_release
from hpu_patches.sources.commit_package import module_at
from tests.support.entries import run
from tests.support.histories import git

COUNT, GOAL = 150, 110


def bug_fixes(repository, newest):
    """Each commit with its Python files under vllm/, if it changes nothing under csrc/."""
    options = "--first-parent", "--no-renames", "--name-only", "--format=%x00%H %s", "-n", "4000"
    for record in git(repository, "log", *options, newest).split("\0")[1:]:
        heading, *paths = record.strip().split("\n")
        commit, _, title = heading.partition(" ")
        modules = [path for path in paths if module_at(path)]
        if title.startswith("[Bugfix]") and modules and not any(p[:5] == "csrc/" for p in paths):
            yield commit, modules


def definitions(body, prefix=""):
    """The syntax tree of each function, each value and each item of a dict, by name."""
    found = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            found |= definitions(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            decorators = [ast.unparse(each) for each in node.decorator_list]
            if not any(name.endswith("overload") for name in decorators):
                found[(prefix + node.name, *decorators)] = ast.dump(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            name = prefix + ast.unparse(getattr(node, "target", None) or node.targets[0])
            # An `extend` reads as `name = name | {...}`.
            table = getattr(node.value, "right", node.value)
            if isinstance(table, ast.Dict) and all(table.keys):
                items = zip(table.keys, table.values, strict=True)
                found |= {(name, ast.dump(key)): ast.dump(value) for key, value in items}
            else:
                found[name] = ast.dump(node.value)
    return found


def differences(repository, commit, paths, overlay):
    parent = open_release(f"git:{commit}^", Repository(repository))
    tree = Context(load_manifest(None, [overlay]), parent).rewriting.tree
    for path in paths:
        wanted = definitions(ast.parse(git(repository, "show", f"{commit}:{path}")).body)
        made = definitions(tree.file(module_at(path)).tree.body)
        yield from (name for name in wanted if made.get(name) != wanted[name])


def main(repository, newest="0a54df284"):
    carried = faulty = 0
    for commit, paths in list(bug_fixes(repository, newest))[:COUNT]:
        where = "--vllm", f"git:{commit}^", "--vllm-repo", repository
        with tempfile.TemporaryDirectory() as folder:
            overlay = Path(folder, "fix.yaml")
            result = run("backport", f"git:{commit}", *where, "--out", overlay)
            if result.status:
                print(commit[:10], "not carried:", *result.err.splitlines()[:2][-1:], flush=True)
                continue
            carried += 1
            status = run("verify", "--strict", "--overlay", overlay, *where).status
            if (unequal := list(differences(repository, commit, paths, overlay))) or status:
                faulty += 1
                print(commit[:10], f"FAULTY: verify exits with {status}, and {unequal} differ")
        vllm_package.cache_clear()
        gc.unfreeze()
    print(f"{carried} of {COUNT} carried (at least {GOAL}), {faulty} of them faulty (0)")
    return carried < GOAL or faulty > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
