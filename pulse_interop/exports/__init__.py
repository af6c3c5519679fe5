"""Datasets and risks in other tools' formats."""
