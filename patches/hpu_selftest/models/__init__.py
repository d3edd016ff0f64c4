"""Tiny random-weight models, sharp enough that a fault shows in their logits."""
