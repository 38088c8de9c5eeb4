"""The commands and their shared code: options, output directories, progress bars and tables."""
