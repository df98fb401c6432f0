"""Where the repository and the optional corpus of real models lie."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def shared_path(relative):
    """A path in the `shared` folder beside the repository. The test is skipped without it."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the corpus of real models in {SHARED}")
    return SHARED / relative


def corpus_model(name):
    return shared_path(f"corpus/models/{name}.tflite")


def corpus_sample(name):
    return shared_path(f"corpus/samples/{name}")
