"""A model's arguments for each pass. `inputs.py` shows how the kinds of input fit together."""
