"""`qcnet predict`: from a model's scores to each slide's files, then the tables and the report."""
