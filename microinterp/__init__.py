"""An exact, fast interpreter for .tflite models."""
