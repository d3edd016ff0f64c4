"""Fits the models that vLLM runs through transformers' own code to the runtime.

Entries wrap the backend's constructor with these. They change the model that it has built, and
never transformers' classes, which other code in the process may use.
"""
