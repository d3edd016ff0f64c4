"""Features that only some releases have on HPU. A ranged entry turns each off where it is absent.

Read them as `features.NAME`, never by a from-import, which would keep the value from before.
"""

MODELS = True
MLA = True
FP8 = True
QUANTIZATION = True
FP8_CACHE = True
EXPERTS = True
HYBRIDS = True
SPARSE_MLA = True
OFFLOADING = True
SPECULATION = True
RAY = True
MULTIMODAL = True
POOLING = True
LORA = True
PROMPT_EMBEDDINGS = True
LOGITS_PROCESSORS = True
DATA_PARALLEL = True
NIXL = True
NIXL_STAGES = True  # A decoder can read from a prefiller that is a pipeline.
SLEEP = True  # And reloading weights, which its second level needs.
PROFILER = True
ASYNCHRONOUS = True
SESSIONS = True  # Streaming input.
