"""A network whose tokens each hold the statistics of one variable, at one hour of prediction."""
