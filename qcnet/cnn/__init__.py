"""The paper's four-channel network: its layers, training and model."""
