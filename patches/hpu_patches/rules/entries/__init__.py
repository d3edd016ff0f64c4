"""The rule for re-entering platform detection, about entries."""
