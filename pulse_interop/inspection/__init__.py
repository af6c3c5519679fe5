"""What is doubtful about a dataset. `reports` draws it."""
