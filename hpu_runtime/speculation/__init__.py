"""Drafters for speculative decoding. The runner verifies their drafts as extra decode rows."""
