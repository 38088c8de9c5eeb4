"""Sources of image pairs that differ in one attribute."""
