"""KV offloading to host memory, under vLLM's OffloadingConnector."""
