"""Readers of third-party files. They execute no code from a file."""
