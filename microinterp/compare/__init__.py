"""Finds the layer at which microinterp and another runtime, a device or a float model part ways."""

from microinterp.compare.comparison import compare
from microinterp.compare.report import Comparison, Difference, Layer

__all__ = ["Comparison", "Difference", "Layer", "compare"]
