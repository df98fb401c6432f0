"""The loops that operators stand on, each in a NumPy form and a compiled form."""
