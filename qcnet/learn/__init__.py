"""Learners, the models they fit, and the data module that feeds them."""
