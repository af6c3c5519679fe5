"""PULSE-ICU: tokenizer, embeddings, encoder and heads."""
