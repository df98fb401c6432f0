"""What the tests share: tensor makers, runners for microinterp and its peers, and strategies."""

from microinterp.schema import ModelBuilder, one_operator
from support.coverage import every_type
from support.paths import ROOT, corpus_model, corpus_sample, shared_path
from support.running import (
    ENGINES,
    assert_matches_litert,
    assert_matches_micro,
    assert_same,
    make_engine,
    run_kernel,
    run_litert,
    run_micro,
    run_microinterp,
)
from support.strategies import quantizations, quantized_tensors, scales, seeds, shapes, zero_points
from support.tensors import constant, every_value, quantized, random_feed, random_values, tensor

__all__ = [
    "ENGINES",
    "ROOT",
    "ModelBuilder",
    "assert_matches_litert",
    "assert_matches_micro",
    "assert_same",
    "constant",
    "corpus_model",
    "corpus_sample",
    "every_type",
    "every_value",
    "make_engine",
    "one_operator",
    "quantizations",
    "quantized",
    "quantized_tensors",
    "random_feed",
    "random_values",
    "run_kernel",
    "run_litert",
    "run_micro",
    "run_microinterp",
    "scales",
    "seeds",
    "shapes",
    "shared_path",
    "tensor",
    "zero_points",
]
