"""Keeps a sweep's results, which the runtime reads."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "hpu_runtime/architectures/swept"


def write(release, found):
    """Adds to the release's record, so that a sweep can run in parts."""
    file = FOLDER / f"{release}.json"
    known = json.loads(file.read_text()) if file.exists() else {}
    FOLDER.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(known | found, indent=1, sort_keys=True) + "\n")
