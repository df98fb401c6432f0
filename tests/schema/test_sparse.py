"""Sparse weights expand to what LiteRT's DENSIFY gives."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as peer

from microinterp.schema import ModelError, read_model
from support import assert_same, constant, one_operator, run_litert, tensor
from support.editing import packed, unpacked


def dense(size):
    return peer.DimensionMetadataT(denseSize=size)


def compressed(segments, indices):
    return peer.DimensionMetadataT(
        format=peer.DimensionType.SPARSE_CSR,
        arraySegmentsType=peer.SparseIndexVector.Int32Vector,
        arraySegments=peer.Int32VectorT(segments),
        arrayIndicesType=peer.SparseIndexVector.Uint8Vector,
        arrayIndices=peer.Uint8VectorT(indices),
    )


def densifying(count, order, block_axes, levels):
    """A model that expands `count` values into a 4 by 4 tensor."""
    values = constant(np.arange(1, count + 1, dtype=np.float32))
    model = unpacked(one_operator("DENSIFY", [values], [tensor("float32", (4, 4))]))
    weights = model.subgraphs[0].tensors[0]
    weights.shape = [4, 4]
    weights.sparsity = peer.SparsityParametersT(order, block_axes, levels)
    return packed(model)


ROWS = compressed([0, 2, 2, 3, 4], [0, 3, 1, 2])
FORMS = {
    "rows": (4, [0, 1], None, [dense(4), ROWS]),
    "columns": (4, [1, 0], None, [dense(4), ROWS]),
    "both": (3, [0, 1], None, [compressed([0, 2], [1, 3]), compressed([0, 1, 3], [2, 0, 1])]),
    "strips": (8, [0, 1, 2], [1], [dense(4), compressed([0, 1, 1, 3, 4], [1, 0, 1, 0]), dense(2)]),
    "blocks": (
        12,
        [0, 1, 2, 3],
        [0, 1],
        [dense(2), compressed([0, 1, 3], [1, 0, 1]), dense(2), dense(2)],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_expands_as_in_litert(form):
    content = densifying(*FORMS[form])
    assert_same([read_model(content).subgraphs[0].tensors[0].data], run_litert(content))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ((3, [0, 1], None, [dense(4), ROWS]), "4 values of float32 need 16 bytes but have 12"),
        ((4, [0, 0], None, [dense(4), ROWS]), r"order \[0, 0\] does not fit 2 levels"),
        ((4, [0, 1], None, [dense(5), ROWS]), "size 5 where the shape gives 4"),
        ((4, [0, 1], None, [dense(4), compressed([0, 2], [0, 1])]), "5 rising segment bounds"),
        ((4, [0, 1], None, [dense(4), compressed([0, 2, 1, 2, 2], [0, 1])]), "rising"),
        ((4, [0, 1], None, [dense(4), compressed([0, 1, 1, 1, 3], [0, 1])]), "its 2 indices"),
        ((4, [0, 1], None, [dense(4), compressed([0, 1, 1, 1, 1], [4])]), "outside 0 to 3"),
        ((4, [0, 1], None, [dense(4), peer.DimensionMetadataT(format=1)]), "lacks its"),
        ((4, [0, 1, 2], [2], [dense(4), ROWS, dense(1)]), r"axes \[2\] do not fit rank 2"),
        ((4, [0, 1, 2], [1], [dense(4), ROWS, dense(3)]), "blocks of 3 do not divide"),
    ],
)
def test_bad_sparsity_is_refused(form, message):
    with pytest.raises(ModelError, match=message):
        read_model(densifying(*form))
