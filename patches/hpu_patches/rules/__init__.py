"""Say statically what a vLLM release breaks. A check is a generator of findings over a Context."""
