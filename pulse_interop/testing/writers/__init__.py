"""The synthetic hospital in each source's layout and native units.

Each module has `write(hospital, path)`, which creates `path` and returns the input for `convert`.
"""
