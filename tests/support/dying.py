"""Workers that bring down the engine in whose process they run."""

import os
import time

from hpu_runtime.worker.worker import HPUWorker


class Spoiling(HPUWorker):
    """Makes a setting invalid after warm-up, when only the second validation reads it."""

    def compile_or_warm_up_model(self):
        from hpu_runtime import settings

        validate = settings.validate

        def late():
            time.sleep(2)  # By then, `LLM()` is waiting for its first call.
            os.environ["VLLM_SKIP_WARMUP"] = "spoilt"
            validate()

        settings.validate = late
        return super().compile_or_warm_up_model()


class Dying(HPUWorker):
    def die(self):
        os._exit(1)
