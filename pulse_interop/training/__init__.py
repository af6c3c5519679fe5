"""Pretraining, fine-tuning and evaluation, from a dataset and a label table."""
