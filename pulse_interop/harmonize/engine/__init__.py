"""Runs the clinical rules over any amount of data: in memory, on threads, or on a cluster."""
