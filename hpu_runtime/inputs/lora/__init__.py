"""LoRA adapters. vLLM wraps the layers and keeps the slots; here are the products and checks."""
