"""The hourly network: trailing statistics of each variable, for any hour of a stay."""
