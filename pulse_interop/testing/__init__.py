"""The adapter conformance kit and the synthetic hospital."""
