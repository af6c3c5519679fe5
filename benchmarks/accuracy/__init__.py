"""The default settings beside LightGBM, on every task that the open datasets can judge."""
