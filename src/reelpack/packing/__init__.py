"""Many sources to a dataset."""
