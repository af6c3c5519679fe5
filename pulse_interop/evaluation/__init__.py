"""Judges models: on held-out stays, beside a baseline, and in the paper's experiments."""
