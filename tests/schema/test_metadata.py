"""TFLITE_METADATA, attached files, and the exposing of inner tensors."""

from dataclasses import replace

import pytest

from microinterp.schema import ModelError, read_model, write_model
from microinterp.schema.exposing import with_outputs
from microinterp.schema.metadata import NAME, attached_files, read_metadata, with_attached_files
from support import corpus_model
from support.commands import dense_model


def test_normalisation_and_labels_are_read():
    content = corpus_model("mobilenet_v1_025_128_uint8").read_bytes()
    [image], [scores] = read_metadata(read_model(content))
    assert (image.name, image.mean, image.std) == ("image", (127.5,), (127.5,))
    assert attached_files(content)[scores.labels].startswith(b"background\n")


def test_damaged_metadata_is_read_or_refused(rng):
    model = read_model(corpus_model("mobilenet_v1_025_128_uint8").read_bytes())
    refusals = []
    for _ in range(500):
        damaged = bytearray(model.metadata[NAME])
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        try:
            read_metadata(replace(model, metadata={NAME: bytes(damaged)}))
        except ModelError as error:
            refusals.append(str(error))
    assert refusals
    assert all(NAME in message for message in refusals)


def test_attached_files_come_back_and_leave_the_model_as_it_was():
    plain = dense_model()
    content = with_attached_files(plain, {"a.txt": b"some text"})
    assert content.startswith(plain)
    assert (attached_files(plain), attached_files(content)) == ({}, {"a.txt": b"some text"})
    with pytest.raises(ModelError, match="attached to the model cannot be read"):
        attached_files(content.replace(b"PK\x03\x04", b"PK\x00\x00"))


def test_new_outputs_replace_the_old_and_void_a_stored_memory_plan():
    planned = replace(read_model(dense_model()), metadata={"OfflineMemoryAllocation": b"plan"})
    model = read_model(with_outputs(write_model(planned), [2, 4, 6]))
    assert model.subgraphs[0].outputs == (2, 4, 6)
    assert "OfflineMemoryAllocation" not in model.metadata
