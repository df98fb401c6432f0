"""The files that people have, turned into a model's inputs; and its outputs, turned into files."""
