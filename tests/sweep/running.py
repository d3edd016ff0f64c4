"""Takes architectures through selftest's supervisor, and sums up each one's checks."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from hpu_selftest import session
from hpu_selftest.results import Order
from tests.sweep import pooling, text

#: Each kind's module has `scene(architecture)`, which is None where no tiny model can be compared.
BUILDERS = {"text": text, "pooling": pooling}
#: What is tried for a refused architecture, so that its refusal can name a way out.
WAYS_OUT = {"--model-impl transformers": {"model_impl": "transformers"}}
_WORST_FIRST = ("crashed", "wrong", "refused", "skipped", "passed")


def sweep(architectures, logs):
    """A record for each architecture, by name. Call it once, in a process of its own."""
    os.environ.update(session.variables(tiny=True))
    from hpu_selftest.running.supervisor import Supervisor

    records, results = {}, []

    def tell(result=None, log=None, **news):
        if result is not None:
            results.append(result)
        if log is not None:
            (logs / f"{result.name.split('/')[1]}.log").write_text(log)

    def outcome():
        worst = min(results, key=lambda result: _WORST_FIRST.index(result.status))
        results.clear()
        return worst

    def scenes():
        for architecture in architectures:
            builder = BUILDERS.get(architecture.kind)
            if (scene := builder and builder.scene(architecture)) is None:
                continue
            yield scene
            result = outcome()
            record = {"kind": architecture.kind, "status": result.status}
            if result.status != "passed":
                record["cause"] = result.detail
            for flags, options in WAYS_OUT.items() if result.status == "refused" else ():
                yield replace(scene, name=f"{scene.name}-again", options=scene.options | options)
                record.setdefault("with", {})[flags] = outcome().status
            records[architecture.name] = record
            print(f"{result.status:<8} {architecture.name}: {result.detail}", flush=True)

    with tempfile.TemporaryDirectory(prefix="sweep-") as folder:
        Supervisor(Order(timeout=60), Path(folder), tell).run_whole(scenes())
    return records
