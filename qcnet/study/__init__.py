"""A study on disk: its manifest, labels, patch cache and splits."""
