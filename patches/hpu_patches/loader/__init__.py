"""Apply a manifest inside a vLLM process. Imports neither torch, the verifier nor the CLI."""
