"""The process that owns one card."""
