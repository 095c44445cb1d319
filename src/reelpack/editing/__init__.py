"""Changes to a dataset that re-encode nothing: edit, merge and clean."""
