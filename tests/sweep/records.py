"""Keeps a sweep's results, for the runtime to read and for the docs' tables."""

import json
import re
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path

from packaging.version import Version

ROOT = Path(__file__).parents[2]
FOLDER, PAGE = ROOT / "hpu_runtime/architectures/swept", ROOT / "docs/models.md"
_MARK = "<!-- `make sweep ARGS=--write` writes the rest of this page. -->\n"
_TITLES = {"text": "Text", "images": "Images", "pooling": "Embedding and classifying"}


def write(release, found):
    """Adds to the release's record, so that a sweep can run in parts."""
    file = FOLDER / f"{release}.json"
    known = json.loads(file.read_text()) if file.exists() else {}
    # What could not be compared is no evidence either way.
    found = {name: x for name, x in found.items() if x["status"] != "skipped"}
    lines = (
        f"  {json.dumps(name)}: {json.dumps(x)}" for name, x in sorted((known | found).items())
    )
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    PAGE.write_text(page())


def page():
    """The docs' page, with its tables made anew."""
    files = sorted(FOLDER.glob("*.json"), key=lambda file: Version(file.stem), reverse=True)
    releases = {file.stem: json.loads(file.read_text()) for file in files}
    parts = [_counts(releases), *(_served(releases, kind) for kind in _TITLES), _refused(releases)]
    return "\n".join([PAGE.read_text().partition(_MARK)[0] + _MARK, *parts])


def _table(title, head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str, x))} |\n" for x in lines)


def _counts(releases):
    statuses, rows = ("passed", "refused", "wrong", "crashed"), []
    for release, records in releases.items():
        counts = Counter(record["status"] for record in records.values())
        rows.append([release, len(records), *(counts[status] for status in statuses)])
    return _table(
        "Results",
        ["vLLM", "Architectures", "Agree", "Refused", "Wrong", "Crashed"],
        rows,
    )


def _served(releases, kind):
    agreeing, groups = defaultdict(list), defaultdict(list)
    for release, records in releases.items():
        for name, record in records.items():
            if record["kind"] == kind and record["status"] == "passed":
                agreeing[name].append(release)
    for name, on in agreeing.items():
        groups[_spans(on, releases)].append(name)
    rows = [[on, _names(names)] for on, names in sorted(groups.items(), key=lambda x: -len(x[1]))]
    return _table(_TITLES[kind], ["Agree on", "Architectures"], rows)


def _refused(releases):
    """Each with the cause on the newest release that refuses it."""
    refusals, groups = defaultdict(dict), defaultdict(list)
    for release, records in releases.items():
        for name, record in records.items():
            if record["status"] == "refused":
                refusals[name][release] = _briefly(record["cause"])
    for name, causes in refusals.items():
        cause = next(iter(causes.values()))
        served = any(each.get(name, {}).get("status") == "passed" for each in releases.values())
        groups[f"On {_spans(causes, releases)}: {cause}" if served else cause].append(name)
    rows = [[cause, _names(names)] for cause, names in sorted(groups.items())]
    return _table("Refused", ["Cause", "Architectures"], rows)


def _spans(chosen, releases):
    """Such as `0.26 to 0.30, 0.33`."""
    spans = []
    for is_chosen, run in groupby(reversed(releases), lambda release: release in chosen):
        first, *rest = (release.removesuffix(".0") for release in run)
        if is_chosen:
            spans.append(" to ".join([first, *rest[-1:]]))
    return ", ".join(spans)


def _briefly(cause):
    cause = re.sub(
        r"^(\w+: )?(hpu-patches does not support(: | \w+: | (?=the )))?", "", cause.splitlines()[0]
    )
    cause = re.sub(
        r" \((vllm/|\w+Error\().*|(?<=or later\))\..*", ".", cause
    )  # Without the details.
    cause = re.sub(r"(?<!`)--[a-z-]+( transformers)?", r"`\g<0>`", cause).replace("|", "\\|")
    return cause if cause.startswith("vLLM") else cause[0].upper() + cause[1:]


def _names(names):
    return ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))
