"""Active learning: strategies, oracles, the loop and its metrics."""
