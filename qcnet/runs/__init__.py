"""The commands that only join other packages together."""
