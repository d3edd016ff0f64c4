"""Providers of a model's arguments. Each kind of input is one, and a pass gets all of theirs."""
