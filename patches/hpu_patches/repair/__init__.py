"""Mend what the rules find: successors, overlays, source edits and drafted manifests."""
