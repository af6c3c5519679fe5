"""Pretraining and fine-tuning, from datasets and their labels."""
