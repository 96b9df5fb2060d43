"""Readers and writers of outside formats, one to a file."""
