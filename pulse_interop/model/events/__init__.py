"""The paper's network: a token for each event."""
