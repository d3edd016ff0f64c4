"""Find a definition in a package's source, and edit its text. No module is imported for it.

The loader and `verify` share this code, so they find the same names and make the same edits.
"""
