"""Nuclei as columns of outlines, and their matching, metrics, fusion and planted faults."""
