"""Boxes and grids, records, errors and the plumbing that every package shares."""
