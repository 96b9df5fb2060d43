"""The SVM and the forests, on features made by hand."""
