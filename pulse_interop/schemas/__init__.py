"""What the data looks like. Needs only Arrow and NumPy, and nothing else of the package."""
