"""Simulated studies and searches, with their tables and figures."""
