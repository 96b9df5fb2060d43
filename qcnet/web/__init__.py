"""The labelling page: a local server over the same loop and label store as the commands."""
