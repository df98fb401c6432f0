"""Spectra, filter banks and the buffers of streaming models."""
