"""A model as Hugging Face's libraries know it. Predicting and training need none of this."""
