"""A git repository with a history of vLLM that a test writes, commit by commit."""

import os
import shutil
import subprocess
import textwrap

_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def git(folder, *arguments):
    command = ["git", "-C", folder, *arguments]
    env = {**os.environ, **_ENVIRONMENT}
    return subprocess.run(
        command, env=env, check=True, capture_output=True, text=True
    ).stdout.strip()


class History:
    """Starts from the files of `release`, or else from an empty package."""

    def __init__(self, root, release=None):
        self.root = root
        if release:
            shutil.copytree(release.root / "vllm", root / "vllm")
            (root / "vllm/_version.py").unlink(missing_ok=True)
        else:
            (root / "vllm").mkdir(parents=True)
            (root / "vllm/__init__.py").touch()
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("config", "core.looseCompression", "1")
        self.first = self.commit("Start")

    def git(self, *arguments):
        return git(self.root, *arguments)

    def commit(self, title, files=()):
        """A file's new text, a pair of old and new text in it, or None to remove it."""
        for name, content in dict(files).items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, str):
                path.write_text(textwrap.dedent(content))
            else:
                assert content[0] in path.read_text()
                path.write_text(path.read_text().replace(*content))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", title)
        return self.git("rev-parse", "HEAD")
