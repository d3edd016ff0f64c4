"""vLLM on Intel Gaudi. Importing this changes nothing: `patches.yaml` attaches each part."""
