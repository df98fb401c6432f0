"""Random, valid uses of each operator that moves data."""

import math
from dataclasses import replace

import numpy as np

from microinterp.schema import one_operator
from support.tensors import constant, quantized, random_values, tensor


class Use:
    """One operator's operands and options. A seed gives the same use in every type.

    Each operator is the method of its name, which returns its inputs and sets the rest.
    """

    def __init__(self, name, dtype, seed):
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.feed, self.options, self.outputs = [], {}, [self.typed(())]
        inputs = getattr(self, name.lower())()
        self.model = one_operator(name, inputs, self.outputs, **self.options)

    def typed(self, shape):
        return quantized(self.dtype, shape, zero_point=0)

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, *options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, low=1, high=4):
        return [self.pick(1, 2, 3, 4, 7) for _ in range(self.number(low, high))]

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def data(self, shape):
        """An input of small whole numbers, which every type holds."""
        self.feed.append(random_values(int, shape, self.rng, 0, 19).astype(self.dtype))
        return self.typed(shape)

    def indices(self, values, *dtypes):
        """An input that is constant, or else arrives at run time."""
        values = np.array(values, self.pick(np.int32, *dtypes))
        if self.number(0, 1) and values.size:
            return constant(values)
        self.feed.append(values)
        return tensor(values.dtype, values.shape)

    def reshape(self):
        shape = self.shape()
        wanted = self.rng.permutation([*shape, 1]).tolist()
        wanted[self.axis(len(wanted))] = -1
        if self.number(0, 1):
            return [self.data(shape), self.indices(wanted)]
        self.options["new_shape"] = wanted
        return [self.data(shape)]

    def squeeze(self):
        self.options["squeeze_dims"] = self.pick([], [0], [-1], [0, -1])
        return [self.data([1, *self.shape(0, 2), 1])]

    def expand_dims(self):
        shape = self.shape(0)
        return [self.data(shape), self.indices(self.axis(len(shape) + 1), np.int64)]

    def fill(self):
        return [self.indices(self.shape(), np.int64), self.data(())]

    def zeros_like(self):
        return [self.data(self.shape(0))]

    def broadcast_to(self):
        shape = self.shape()
        self.options["operator_version"] = 2
        source = [self.pick(1, extent) for extent in shape[self.number(0, 1) :]]
        return [self.data(source), self.indices(shape, np.int64)]

    def tile(self):
        shape = self.shape()
        return [self.data(shape), self.indices([self.number(1, 3) for _ in shape], np.int64)]

    def one_hot(self):
        shape = self.shape(0, 3)
        self.options["axis"] = self.number(-1, len(shape))
        indices = self.indices(self.rng.integers(-1, 6, shape), np.int64)
        return [indices, self.indices(5), self.data(()), self.data(())]

    def slice(self):
        shape = self.shape(1, 5)
        begin = [self.number(0, extent - 1) for extent in shape]
        to_end = self.pick(0, 0.5)
        size = [
            -1 if self.rng.random() < to_end else self.number(1, extent - start)
            for extent, start in zip(shape, begin, strict=True)
        ]
        source, start = self.data(shape), self.indices(begin, np.int64)
        return [source, start, constant(size, start.dtype)]

    def strided_slice(self):
        shape = self.shape(1, 3)
        count = self.number(1, len(shape))
        kinds = [self.pick("range", "range", "shrink") for _ in range(count)]
        # LiteRT goes wrong where an ellipsis stands for no axis.
        for extra in ["new_axis", "ellipsis"][: 1 + (count < len(shape))]:
            if not self.number(0, 3):
                kinds.insert(self.number(0, len(kinds)), extra)
        for kind in "new_axis", "ellipsis", "shrink":
            mask = sum(1 << entry for entry, found in enumerate(kinds) if found == kind)
            self.options[f"{kind}_axis_mask" if kind == "shrink" else f"{kind}_mask"] = mask
        for name in "begin_mask", "end_mask":
            self.options[name] = self.number(0, 31) & ~self.options["shrink_axis_mask"]
        begin = [self.number(-1, 0) if kind == "shrink" else self.number(-8, 8) for kind in kinds]
        end = [self.number(-8, 8) for _ in kinds]
        steps = [self.pick(1, 1, 2, -1, -3) if kind == "range" else 1 for kind in kinds]
        plain = {"new_axis": None, "ellipsis": ..., "shrink": 0}
        index = [
            plain.get(kind, slice(*bounds))
            for kind, *bounds in zip(kinds, begin, end, steps, strict=True)
        ]
        if not np.empty(shape)[*index].size:
            return self.strided_slice()  # LiteRT cannot hand over an empty tensor.
        return [self.data(shape), self.indices(begin), self.indices(end), constant(steps)]

    def dynamic_update_slice(self):
        shape = self.shape()
        source, update = self.data(shape), self.data([self.number(1, extent) for extent in shape])
        return [source, update, self.indices([self.number(-1, 5) for _ in shape], np.int64)]

    def transpose(self):
        shape = self.shape(1, 6)
        return [self.data(shape), self.indices(self.rng.permutation(len(shape)))]

    def reverse_v2(self):
        shape = self.shape()
        first = self.number(0, len(shape) - 1)
        return [self.data(shape), self.indices(range(first, self.number(first + 1, len(shape))))]

    def reverse_sequence(self):
        shape = self.shape(2)
        batch, steps = self.rng.permutation(len(shape))[:2].tolist()
        self.options.update(batch_dim=batch, seq_dim=steps)
        lengths = self.rng.integers(0, shape[steps], shape[batch], endpoint=True)
        return [self.data(shape), self.indices(lengths, np.int64)]

    def concatenation(self):
        shape = self.shape(1, 5)
        axis = self.options["axis"] = self.axis(len(shape))
        inputs = []
        for _ in range(self.number(1, 4)):
            shape[axis] = self.number(1, 5)
            inputs.append(self.data(shape))
        return inputs

    def pack(self):
        shape, count = self.shape(0), self.number(1, 4)
        self.options.update(axis=self.axis(len(shape) + 1), values_count=count)
        return [self.data(shape) for _ in range(count)]

    def unpack(self):
        shape = self.shape()
        axis = self.axis(len(shape))
        self.options.update(axis=axis, num=shape[axis])
        self.outputs *= shape[axis]
        return [self.data(shape)]

    def split(self):
        shape, count = self.shape(), self.number(1, 3)
        axis = self.axis(len(shape))
        shape[axis] *= count
        self.options["num_splits"] = count
        self.outputs *= count
        return [self.indices(axis), self.data(shape)]

    def split_v(self):
        shape, sizes = self.shape(), self.shape()
        axis = self.axis(len(shape))
        shape[axis] = sum(sizes)
        sizes[0] = self.pick(sizes[0], -1)
        self.options["num_splits"] = len(sizes)
        self.outputs *= len(sizes)
        return [self.data(shape), self.indices(sizes, np.int64), self.indices(axis)]

    def pad(self):
        shape = self.shape(1, 5)
        return [self.data(shape), self.indices(self.rng.integers(0, 3, (len(shape), 2)), np.int64)]

    def padv2(self):
        inputs, value = self.pad(), self.data([1])
        return [*inputs, replace(value, data=self.feed.pop()) if self.number(0, 1) else value]

    def mirror_pad(self):
        shape, mode = self.shape(), self.pick("REFLECT", "SYMMETRIC")
        self.options["mode"] = mode
        margins = [self.rng.integers(0, extent + (mode == "SYMMETRIC"), 2) for extent in shape]
        return [self.data(shape), self.indices(margins, np.int64)]

    def space_to_depth(self):
        block = self.options["block_size"] = self.number(1, 3)
        return [self.data(np.multiply(self.shape(4), [1, block, block, 1]))]

    def depth_to_space(self):
        block = self.options["block_size"] = self.number(1, 3)
        return [self.data(np.multiply(self.shape(4), [1, 1, 1, block**2]))]

    def space_to_batch_nd(self):
        shape = self.shape(3)
        block = [self.number(1, 3) for _ in shape[2:]]
        margins = [(1, -(n + 1) % size) for n, size in zip(shape[1:-1], block, strict=True)]
        return [self.data(shape), self.indices(block), self.indices(margins)]

    def batch_to_space_nd(self):
        shape = self.shape(3)
        block = [self.number(1, 3) for _ in shape[2:]]
        shape[0] *= math.prod(block)
        crops = [self.rng.permutation([0, self.number(0, size - 1)]) for size in block]
        return [self.data(shape), self.indices(block), self.indices(crops)]

    def gather(self):
        shape = self.shape()
        axis = self.number(0, len(shape) - 1)
        shared = self.pick(0, self.number(0, axis))
        self.options.update(axis=self.pick(axis, axis - len(shape)), batch_dims=shared)
        indices = self.rng.integers(0, shape[axis], shape[:shared] + self.shape(0, 2))
        return [self.data(shape), self.indices(indices, np.int16, np.int64)]

    def embedding_lookup(self):
        shape = self.shape(2)
        return [self.indices(self.rng.integers(0, shape[0], self.shape(1, 1))), self.data(shape)]

    def coordinates(self, shape):
        depth = self.number(1, len(shape))
        return self.rng.integers(0, shape[:depth], [*self.shape(1, 2), depth])

    def gather_nd(self):
        shape = self.shape()
        return [self.data(shape), self.indices(self.coordinates(shape), np.int16, np.int64)]

    def scatter_nd(self):
        shape = self.shape()
        indices = self.coordinates(shape)
        places = self.indices(indices)
        updates = self.data([*indices.shape[:-1], *shape[indices.shape[-1] :]])
        return [places, updates, self.indices(shape)]

    def sparse_to_dense(self):
        shape, count = self.shape(), self.number(1, 6)
        indices = self.indices(self.rng.integers(0, shape, (count, len(shape))), np.int64)
        return [indices, self.indices(shape), self.data(self.pick([], [count])), self.data(())]

    def segment_sum(self):
        shape = self.shape()
        segments = np.cumsum([0, *self.rng.integers(0, 2, shape[0] - 1)])
        return [self.data(shape), self.indices(segments)]

    def where(self):
        self.outputs = [tensor(np.int64)]
        return [self.data(self.shape())]

    def unique(self):
        index_type = self.pick("int32", "int64")
        self.options["idx_out_type"] = index_type.upper()
        self.outputs.append(tensor(index_type))
        return [self.data([self.number(1, 30)])]
