"""Copy and PaddedCopy against NumPy's own indexing, on each kind of processor."""

import numpy as np
import pytest

from microinterp.compiler import NumbaEngine
from microinterp.kernels.loops.movement.copy import Copy
from microinterp.kernels.loops.movement.pad import PaddedCopy
from microinterp.kernels.loops.placement import may_overlap
from microinterp.kernels.loops.view import View
from microinterp.memory import Tensor
from support import assert_same, constant, one_operator, run_litert, run_microinterp, tensor
from support.processors import every_processor

TYPES = [np.uint8, np.int16, np.float32, np.complex64, np.complex128]


def noise(random, dtype, shape):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    data = random.integers(0, 256, size, np.uint8).view(dtype).reshape(shape)
    return View.of(Tensor.holding(data))


def scattered(random, dtype, shape):
    """A view of this shape with its axes shuffled, and some reversed, spaced out or inset."""
    order = random.permutation(len(shape)) if random.random() < 0.5 else np.arange(len(shape))
    steps = random.choice([1, 1, 1, 1, 1, 1, -1, 2], len(shape)).tolist()
    margins = random.choice([0, 0, 0, 1, 3], len(shape)).tolist()
    counts = [shape[axis] for axis in order]
    extents = [n * abs(step) + more for n, step, more in zip(counts, steps, margins, strict=True)]
    view = noise(random, dtype, extents)
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True)):
        view = view.narrow(axis, margins[axis] if step > 0 else count - 1, count, step)
    return view.transpose(np.argsort(order).tolist())


def assert_copies(pairs, processor):
    """Each target takes its source's bytes, and nothing else in its tensor changes."""
    wanted = []
    for source, target in pairs:
        twin = target._replace(tensor=Tensor.holding(target.tensor.data))
        twin.array()[...] = source.array()
        wanted.append(twin.tensor.data.tobytes())
    processor.prepare([Copy(*pair) for pair in pairs])()
    for (source, target), expected in zip(pairs, wanted, strict=True):
        assert target.tensor.data.tobytes() == expected, (source, target)


@pytest.mark.parametrize("dtype", TYPES)
@every_processor
def test_copies_between_random_layouts(dtype, processor):
    random, pairs = np.random.default_rng(np.dtype(dtype).itemsize), []
    for _ in range(16):
        shape = random.choice([1, 2, 3, 4, 5, 8, 17, 35], random.integers(0, 4)).tolist()
        repeated = [1 if random.random() < 0.15 else extent for extent in shape]
        pairs.append((scattered(random, dtype, repeated), scattered(random, dtype, shape)))
    assert_copies(pairs, processor)


@pytest.mark.parametrize("dtype", TYPES)
@every_processor
def test_transposes_interleaves_and_long_runs(dtype, processor):
    random = np.random.default_rng(0)
    shapes = [(70, 37), (3, 99), (99, 3), (9, 40), (66, 2)]
    sources = [noise(random, dtype, shape).transpose([1, 0]) for shape in shapes]
    sources += [noise(random, dtype, [4003]), noise(random, dtype, [99]).narrow(0, 98, 99, -1)]
    sources += [noise(random, dtype, []).broadcast_to([333]), View.constant(0, dtype).reshape(1)]
    assert_copies([(source, noise(random, dtype, source.shape)) for source in sources], processor)


@every_processor
def test_overlapping_views_copy_as_if_through_a_temporary(processor):
    random, pairs = np.random.default_rng(1), []
    for axis, old, new, step in (0, 1, 0, 1), (1, 3, 0, 1), (1, 0, 1, 1), (1, 80, 0, -1):
        whole = noise(random, np.int16, (90, 90))
        pairs.append((whole.narrow(axis, old, 81, step), whole.narrow(axis, new, 81)))
    square = noise(random, np.float32, (20, 20))
    assert_copies([*pairs, (square.transpose([1, 0]), square)], processor)


def test_threads_share_a_large_copy():
    random = np.random.default_rng(0)
    sources = [noise(random, "u1", [900_001]), noise(random, "f4", [401, 403]).transpose([1, 0])]
    pairs = [(source, noise(random, source.dtype, source.shape)) for source in sources]
    assert_copies(pairs, NumbaEngine(threads=2))


def test_a_target_may_lie_as_close_below_its_source_as_the_copy_declares(monkeypatch):
    monkeypatch.setenv("MICROINTERP_CPU", "scalar")
    random, engine, copies, wanted = np.random.default_rng(4), NumbaEngine(), [], []
    while len(copies) < 30:
        shape = random.choice([1, 2, 5, 40], random.integers(1, 4)).tolist()
        copy = Copy(scattered(random, "i2", shape), scattered(random, "i2", shape))
        for target, source, lead in copy.access(engine.target).overlaps:
            if lead is None:
                continue
            values, base = source.tensor.data.copy(), target.tensor.nbytes + source.tensor.nbytes
            block = np.zeros(3 * base, np.uint8)
            source.tensor.place(block, base + lead - 2 * source.offset)
            target.tensor.place(block, base - 2 * target.offset)
            source.tensor.data[...] = values
            copies.append(copy)
            wanted.append(source.array().copy())
    engine.prepare(copies)()
    for copy, expected in zip(copies, wanted, strict=True):
        np.testing.assert_array_equal(copy.target.array(), expected)


def test_may_overlap_misses_no_shared_byte_and_tells_channels_apart():
    random = np.random.default_rng(2)
    whole = noise(random, np.int16, (4, 5, 6))
    assert not may_overlap(whole.narrow(2, 0, 2), whole.narrow(2, 2, 4))

    def box():
        view = whole.reshape(*random.permutation(whole.shape).tolist())
        for axis, extent in enumerate(view.shape):
            start, step = int(random.integers(extent)), int(random.choice([1, 1, 2, -1]))
            count = int(random.integers(len(range(extent)[start::step]))) + 1
            view = view.narrow(axis, start, count, step)
        return view

    for first, second in ((box(), box()) for _ in range(2000)):
        assert may_overlap(first, second) or not np.shares_memory(first.array(), second.array())


@pytest.mark.parametrize("fill", [0, 7, Tensor.holding(np.int16(-3))])
@every_processor
def test_pad_equals_numpy(fill, processor):
    random = np.random.default_rng(3)
    source, target = noise(random, np.int16, (2, 9, 3)), noise(random, np.int16, (3, 12, 4))
    processor.prepare([PaddedCopy(source, target, (1, 2, 0), fill)])()
    value = fill.data if isinstance(fill, Tensor) else fill
    expected = np.pad(source.array(), [(1, 0), (2, 1), (0, 1)], constant_values=value)
    np.testing.assert_array_equal(target.array(), expected)


@pytest.mark.parametrize("rows", [[0, 0], [1, 2]], ids=str)
def test_threads_share_a_padded_copy(rows):
    paddings = constant([[0, 0], rows, [2, 0], [3, 13]])
    model = one_operator("PAD", [tensor("f4", (2, 97, 64, 48)), paddings], [tensor("f4")])
    assert_same(run_microinterp(model, None, "numba", num_threads=2), run_litert(model))
