"""The steps of `qcnet predict`: from a model's scores to decisions, exports and the report."""
