"""Self-contained HTML pages about a dataset or a model."""
