"""Trace an expression to the vLLM definition that it stands for, on one release.

This is no type checker. It follows imports, assignments and annotations on demand, and answers
"unknown" for everything else; no rule reports on an unknown.
"""
