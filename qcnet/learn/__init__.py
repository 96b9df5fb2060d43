"""What every learner shares: its contract, the data module, checkpoints and devices."""
