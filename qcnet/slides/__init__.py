"""The slide reader, the sources of candidates, and generated slides."""
