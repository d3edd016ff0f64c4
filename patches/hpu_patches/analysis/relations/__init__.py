"""How the plugin's code and vLLM's meet: who calls whom, who stands in for what, and what runs."""
