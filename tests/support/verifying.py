"""`verify --source` on a one-file plugin, between two real releases."""

import re
import textwrap

from tests.support.entries import run, run_json

OLD, NEW = "0.19.1", "0.20.0"


class Source:
    def __init__(self, root):
        self.package = root / "acme"
        self.package.mkdir()
        self.overlay = root / "mend.yaml"

    def write(self, code, name="__init__"):
        (self.package / f"{name}.py").write_text(textwrap.dedent(code).lstrip("\n"))
        return self

    def _arguments(self, since, vllm):
        return "--source", self.package, "--since", since, "--vllm", vllm

    def run(self, *arguments, since=OLD, vllm=NEW):
        return run("verify", *self._arguments(since, vllm), *arguments)

    def run_json(self, *arguments):
        """The findings, with no release but those that the arguments name."""
        return run_json("verify", "--source", self.package, *arguments)["findings"]

    def findings(self, *arguments, since=OLD, vllm=NEW):
        return run_json("verify", *self._arguments(since, vllm), *arguments)["findings"]


def labels(findings):
    return [f"{finding['severity']}[{finding['kind']}]" for finding in findings]


class Upgrade(Source):
    """The same between two toy releases, whose one module is `vllm.core`.

    In its text, `<<old|new>>` marks what differs between them.
    """

    def __init__(self, root, core, plugin, **modules):
        super().__init__(root)
        self.write(plugin)
        self._releases = root / "old", root / "new"
        for side, release in enumerate(self._releases, 1):
            package = release / "vllm"
            package.mkdir(parents=True)
            (package / "__init__.py").touch()
            (package / "_version.py").write_text(f"__version__ = version = '9.{side}.0'\n")
            for name, text in {"core": core, **modules}.items():
                chosen = re.sub(r"<<(.*?)\|(.*?)>>", rf"\{side}", textwrap.dedent(text), flags=re.S)
                (package / f"{name}.py").write_text(chosen)

    def _arguments(self, since, vllm):
        return super()._arguments(*self._releases)

    def unresolved(self):
        return run_json("verify", *self._arguments(OLD, NEW))["checked"]["unresolved"]
