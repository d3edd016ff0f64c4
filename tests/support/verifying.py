"""`verify --source` on a one-file plugin, between two real releases."""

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
