"""Takes architectures through selftest's supervisor, and sums up each one's checks."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from hpu_selftest import session
from hpu_selftest.checks import inputs
from hpu_selftest.checks.states import cold, crossed, together
from hpu_selftest.results import Order
from tests.sweep import images, pooling, text
from tests.sweep.variants import variants_of

#: Each kind's module has `scene(architecture)`, which is None where no tiny model can be compared.
BUILDERS = {"text": text, "pooling": pooling, "images": images}
#: If a refusal names one of these options, the architecture must pass with it.
WAYS_OUT = {
    "--model-impl transformers": {"model_impl": "transformers"},
    "--language-model-only": {"language_model_only": True},
}
_WORST_FIRST = ("crashed", "wrong", "refused", "skipped", "passed")


def sweep(architectures, logs, settings=False):
    """A record for each architecture, by name. Call it once, in a process of its own."""
    os.environ.update(session.variables(tiny=True))
    from hpu_selftest.running.supervisor import Supervisor

    if settings:
        architectures = (variant for each in architectures for variant in variants_of(each))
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
            if settings and result.detail.startswith("transformers could not"):
                continue  # No model has that setting.
            record = {"kind": architecture.kind, "status": result.status}
            if result.status != "passed":
                record["cause"] = result.detail
            for flags, options in WAYS_OUT.items():
                if result.status != "refused" or flags not in result.detail:
                    continue
                checks = crossed(inputs.plain, cold, together)
                yield replace(scene, checks=checks, options=scene.options | options)
                again = outcome()
                record["with"] = {flags: again.status}
                print(f"{again.status:<8} {architecture.name} {flags}: {again.detail}", flush=True)
            records[architecture.title] = record
            print(f"{result.status:<8} {architecture.title}: {result.detail}", flush=True)

    with tempfile.TemporaryDirectory(prefix="sweep-") as folder:
        Supervisor(Order(timeout=60), Path(folder), tell).run_whole(scenes())
    return records
