"""The level-set segmenter that Wen et al. (2018) use."""
