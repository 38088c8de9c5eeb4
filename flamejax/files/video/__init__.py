"""Rewrite videos and animated images with edited frames."""
