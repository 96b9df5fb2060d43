"""The scorer: a pretrained network that needs no labels, and the head that answers refit."""
