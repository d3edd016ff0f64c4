"""`hpu-patches selftest`: compare the installed vLLM's answers with those of transformers."""

import argparse
import json
import math
import os
import shlex
import sys
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from pydantic import JsonValue

from hpu_patches.cli import common
from hpu_patches.cli.table import print_table
from hpu_patches.errors import InputError, printable
from hpu_selftest import session
from hpu_selftest.results import AREAS, FAILURES, STATUSES, Order, Outcome, Progress, Result
from hpu_selftest.secrets import Secrets

SCHEMA = Outcome
EXAMPLES = """
hpu-patches selftest --quick
hpu-patches selftest --only lora --only images --report report.json
hpu-patches selftest --model ./my-model --tensor-parallel-size 2   # other options go to vLLM
"""
_TIMEOUT = 180.0
_REPEAT = " To repeat it: "
_STYLES = {"wrong": "red", "crashed": "red", "refused": "yellow", "skipped": "dim"}
_HOW_TO_INSTALL = {
    "vllm": "Install vLLM and its platform plugin, which bring torch and transformers. For the "
    'simulated Gaudi, `pip install ".[sim]"` in a checkout of hpu-patches installs them all.',
    "torch": "Install the torch that your vLLM and its device need: `pip install torch`.",
    "transformers": "Run `pip install transformers`.",
    "peft": "Run `pip install peft`, or name areas other than lora with --only.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.set_defaults(passed_on=[])  # The options that this command does not know are vLLM's.
    parser.add_argument(
        "--only",
        metavar="AREA",
        choices=AREAS,
        action="append",
        default=[],
        help=f"run this area (repeatable): {', '.join(AREAS)}",
    )
    parser.add_argument(
        "--check",
        metavar="NAME",
        action="append",
        default=[],
        help="run this check, such as text/llama/cached, or all of text/llama (repeatable)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="run one check of each area that needs one device"
    )
    parser.add_argument(
        "--model", metavar="NAME_OR_FOLDER", help="test this checkpoint in place of the tiny models"
    )
    parser.add_argument(
        "--report", type=Path, metavar="FILE", help="write a file to attach to a bug report"
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help=f"end a check after this long, and a start after five times that (default: "
        f"{_TIMEOUT:g}, or ten times that with --model)",
    )
    parser.add_argument(
        "--format", choices=("text", "json"), default="text", help="the output format"
    )


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text)


def run(args: argparse.Namespace) -> int:
    order = Order(
        areas=args.only,
        names=args.check,
        quick=args.quick,
        model=args.model,
        engine_flags=[flag for flag in args.passed_on if flag != "--"],
        timeout=args.timeout or _TIMEOUT * (10 if args.model else 1),
    )
    if missing := session.missing_packages(order):
        raise InputError(
            f"selftest needs {' and '.join(missing)}, which {sys.executable} does not have. "
            + _HOW_TO_INSTALL[missing[0]]
        )
    if args.report is not None:
        _require_writable(args.report)
    record = _Record(order)
    try:
        with closing(session.follow(order)) as messages:
            for message in messages:
                record.take(message)
    except session.Died as error:
        record.outcome.environment["died"] = record.secrets.hidden_in(str(error))
        for line in str(record.outcome.environment["died"]).splitlines():
            print(printable(line), file=sys.stderr)
    except KeyboardInterrupt:
        _finish(record, args)  # An hour on a card should not be lost.
        raise
    _finish(record, args)
    return 0 if record.outcome.ok and "died" not in record.outcome.environment else 1


def _require_writable(report: Path) -> None:
    """Now, and not when the run is over."""
    place = report if report.exists() else report.absolute().parent
    if report.is_dir() or not os.access(place, os.W_OK):
        raise InputError(f"--report: {report} cannot be written.")


class _Record:
    """Collects a run's messages without their secrets, and shows its progress."""

    def __init__(self, order: Order) -> None:
        self._order, self._planned = order, 0
        self.secrets = Secrets(os.environ, order.engine_flags)
        self.outcome = Outcome()
        self.logs: dict[str, str] = {}
        facts: dict[str, JsonValue] = {"engine_options": [*order.engine_flags]}
        self.take(Progress(environment=session.environment() | facts))

    def take(self, message: Progress) -> None:
        hidden = self.secrets.hidden_in
        if message.bad_input is not None:
            raise InputError(hidden(message.bad_input))
        self.outcome.environment |= self.secrets.hidden_in_each(message.environment)
        self._planned = message.planned or self._planned
        if message.starting is not None and (sys.stderr.isatty() or not self._planned):
            end = "\r" if sys.stderr.isatty() and self._planned else "\n"
            print(printable(f"Starting {hidden(message.starting)} ..."), end=end, file=sys.stderr)
        if message.result is not None:
            self._add(message.result, message.log)

    def _add(self, result: Result, log: str | None) -> None:
        if result.status in FAILURES:
            result.detail += _REPEAT + self._command(result.name)
        result.detail = self.secrets.hidden_in(result.detail)
        if log:
            self.logs[result.name] = self.secrets.hidden_in(log)
        self.outcome.checks.append(result)
        count = f"[{len(self.outcome.checks):>{len(str(self._planned))}}/{self._planned}]"
        line = f"{count} {result.status:<8} {result.name:<46} {result.seconds:5.1f} s"
        common.console(stderr=True).print(common.safe_text(line, _STYLES.get(result.status, "")))

    def _command(self, name: str) -> str:
        model = ["--model", self._order.model] if self._order.model else []
        flags = [*model, "--check", name, *self._order.engine_flags]
        # Under hpu-sim, only the same wrapper gives the same device.
        wrapper = ["hpu-sim"] if self.outcome.environment.get("hpu_sim") else []
        return shlex.join([*wrapper, "hpu-patches", "selftest", *flags])


def _finish(record: _Record, args: argparse.Namespace) -> None:
    if args.report is not None:
        report = {**record.outcome.model_dump(mode="json"), "logs": record.logs}
        text = json.dumps(report, indent=2, ensure_ascii=False) + "\n"
        args.report.write_text(text.replace(f"{Path.home()}/", "~/"), encoding="utf-8")
    if args.format == "json":
        common.print_json(record.outcome)
    else:
        _print(record.outcome)


def _print(outcome: Outcome) -> None:
    _print_details(outcome.checks)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for check in outcome.checks:
        counts[check.area][check.status] += 1
    rows = [
        (
            "red" if any(counted[status] for status in FAILURES) else "",
            [area, *(str(counted[status] or "-") for status in STATUSES)],
        )
        for area, counted in counts.items()
    ]
    if rows:
        print_table(["area", *STATUSES], rows)
    facts = outcome.environment
    versions = facts["versions"]
    assert isinstance(versions, dict)
    where = f", on {facts['device']} ({facts['platform']})" if "device" in facts else ""
    print(printable(f"vLLM {versions['vllm']}{where}."))
    if "compared" in facts:
        print(printable(facts["compared"]))
    totals = Counter(check.status for check in outcome.checks)
    summary = ", ".join(f"{totals[status]} {status}" for status in STATUSES if totals[status])
    print(f"{summary or 'No check ran'}." + ("" if totals["passed"] else " Nothing was proved."))


def _print_details(checks: list[Result]) -> None:
    """Why each check did not pass. Checks with one cause are named together, and failures last."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for check in sorted(checks, key=lambda check: check.status in FAILURES):
        if check.status != "passed":
            groups[check.status, check.detail.partition(_REPEAT)[0]].append(check)
    console = common.console()
    for (status, cause), (first, *others) in groups.items():
        title = f"{status}: {first.name}" + (f", and {len(others)} more" if others else "")
        console.print(common.safe_text(title, _STYLES[status]), soft_wrap=True)
        for line in cause.splitlines():
            print(f"  {printable(line)}")
        if status in FAILURES:
            print(f"  Repeat: {printable(first.detail.partition(_REPEAT)[2])}")
        print()
