"""The command line. Each command parses, calls the public API and prints."""
