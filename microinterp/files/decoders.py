"""The kinds of answer that a model gives, told apart by its outputs' shapes and last operators."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from microinterp.files import detections
from microinterp.files.detections import Detections
from microinterp.files.reading import Decoding
from microinterp.graph.ports import Port, listed
from microinterp.memory.sizes import ceil_div
from microinterp.schema import Array, InputError, Operator, Subgraph
from microinterp.schema.metadata import attached_files

KEEPS_ORDER = {"QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE"}
YOLO_STRIDES = (8, 16, 32), (16, 32), (8, 16, 32, 64), (4, 8, 16, 32)


class Decoder(NamedTuple):
    """One of the functions is set. Each takes the real outputs, `scores` those of a batch."""

    classes: int
    """0 where the model does not show how many."""

    ports: Sequence[Port]
    is_evident: bool
    """Whether the model is read so without being asked."""

    note: str = ""
    scores: Callable[[Sequence[Array]], Array] | None = None
    boxes: Callable[[Sequence[Array], float], Detections] | None = None
    mask: Callable[[Sequence[Array], float], Array] | None = None
    threshold: float = 0.5
    names: Sequence[str] = ()


def find_decoder(
    content: bytes, graph: Subgraph, outputs: Sequence[Port], decoding: Decoding
) -> Decoder | None:
    size = _picture_size(graph)
    if decoding.kind == "auto" and not decoding.anchors:
        found = _ssd(graph, outputs) or (size and _yolo(content, outputs, size, False))
        found = found or (size and _fomo(outputs, size, False)) or _vector(outputs)
        found = found or (size and (_darknet(outputs, size, ()) or _mask(outputs, size)))
        return found or _sigmoid(outputs)
    kind = "yolo" if decoding.kind == "auto" else decoding.kind
    if size is None:
        raise InputError(f"a model is decoded as {kind} only if its input is a picture")
    if kind == "yolo":
        found = _darknet(outputs, size, decoding.anchors) or _yolo(content, outputs, size, True)
    else:
        found = _fomo(outputs, size, True) if kind == "fomo" else _mask(outputs, None)
    if not found:
        raise InputError(f"the model cannot be decoded as {kind}; it gives {listed(outputs)}")
    return found._replace(is_evident=True)


def _vector(outputs: Sequence[Port]) -> Decoder | None:
    vectors = [port for port in outputs if port.size in port.shape and port.size > 1]
    evident = [port for port in vectors if port.metadata.labels]
    evident += [port for port in vectors if _made_by(port) == "SOFTMAX"]
    if not vectors:
        return None
    port = (evident or vectors)[0]
    position = outputs.index(port)
    return Decoder(port.size, [port], bool(evident), scores=lambda real: real[position].real)


def _sigmoid(outputs: Sequence[Port]) -> Decoder | None:
    if [port.size for port in outputs] != [1]:
        return None
    is_logit = _made_by(outputs[0]) in ("FULLY_CONNECTED", "CONV_2D")

    def scores(real: Sequence[Array]) -> Array:
        second = real[0].real.astype(np.float64).reshape(len(real[0]), -1)
        second = detections.sigmoid(second) if is_logit else second
        return np.stack([1 - second, second], axis=-1)

    note = f"the {'sigmoid of the ' * is_logit}one output is the score of the second of two classes"
    return Decoder(2, outputs, False, note, scores=scores)


def _ssd(graph: Subgraph, outputs: Sequence[Port]) -> Decoder | None:
    for operator in graph.operators:
        is_detector = operator.name == "TFLite_Detection_PostProcess"
        if is_detector and set(operator.outputs) <= set(graph.outputs):
            break
    else:
        return None
    positions = list(map(graph.outputs.index, operator.outputs))

    def boxes(real: Sequence[Array], threshold: float) -> Detections:
        return detections.ssd(*(real[n] for n in positions)).best(threshold)

    return Decoder(operator.options.get("num_classes", 0), outputs, True, boxes=boxes)


def _yolo(
    content: bytes, outputs: Sequence[Port], size: tuple[int, int], is_asked: bool
) -> Decoder | None:
    """A list with a box for each cell of a pyramid of grids, or three; or a finished one."""
    lists = [port for port in outputs if len(port.shape) == 3 and port.shape[0] == 1]
    if len(lists) != 1:
        return None
    position, (_, rows, columns) = outputs.index(lists[0]), lists[0].shape
    cells = {
        sum(ceil_div(size[0], s) * ceil_div(size[1], s) for s in each) for each in YOLO_STRIDES
    }
    names = _ultralytics_names(content)
    is_asked = is_asked or bool(names)
    # A reader of text has a row of scores for each step, which may be as long by chance.
    if not is_asked and (size[0] % 32 or size[1] % 32 or _made_by(lists[0]).endswith("SOFTMAX")):
        return None
    is_finished = (rows, columns) == (300, 6) and 100 not in cells
    is_v8 = columns in cells or (is_asked and rows < columns and rows / 3 not in cells)
    values = rows if is_v8 else columns
    # A model that also segments has a grid of prototypes, and a weight for each in every row.
    weights = sum(port.shape[-1] for port in outputs if len(port.shape) == 4 and port.size)
    most = values - (4 if is_v8 else 5) - weights * (len(outputs) == 2)
    if most < 1 or not (is_finished or is_v8 or is_asked or rows / 3 in cells):
        return None
    classes = len(names) if names and (is_finished or len(names) <= most) else most

    def boxes(real: Sequence[Array], threshold: float) -> Detections:
        table = real[position][0].astype(np.float32)
        if is_finished:
            return detections.yolo_finished(table, size).best(threshold)
        found = detections.yolo(table.T if is_v8 else table, classes, not is_v8, size)
        return found.suppressed(threshold)

    form = "finished boxes" if is_finished else "YOLOv8" if is_v8 else "YOLOv5"
    note = f"the output is read as that of a YOLO ({form})"
    count = len(names) if is_finished else classes
    return Decoder(count, lists, True, note, boxes=boxes, threshold=0.25, names=names)


def _ultralytics_names(content: bytes) -> list[str]:
    with suppress(KeyError, ValueError, TypeError):
        names = json.loads(attached_files(content)["metadata.json"])["names"]
        return [str(names[str(number)]) for number in range(len(names))]
    return []


def _darknet(
    outputs: Sequence[Port], size: tuple[int, int], anchors: Sequence[float]
) -> Decoder | None:
    """Grids of several sizes, with the same raw values for each box of each cell."""
    channels = {port.shape[3] if len(port.shape) == 4 else 0 for port in outputs}
    sizes = {port.size for port in outputs}
    if len(channels) != 1 or len(sizes) < len(outputs) or not (anchors or len(outputs) > 1):
        return None
    each, odd = divmod(len(anchors), 2 * len(outputs)) if anchors else (3, 0)
    values, spare = divmod(max(channels), each or 1)
    if odd or spare or values < 6:
        if not anchors or not max(channels):
            return None
        raise InputError(
            f"--anchors has {len(anchors)} numbers, but needs a width and a height for each box "
            f"of each of these grids: {listed(outputs)}"
        )
    finest_first = sorted(range(len(outputs)), key=lambda position: -outputs[position].size)

    def boxes(real: Sequence[Array], threshold: float) -> Detections:
        if not anchors:
            raise InputError(
                "the outputs look like the raw grids of a YOLO, whose box sizes are not in the "
                "file; pass those of its .cfg, finest grid first, as in --anchors 10,14,23,27,..."
            )
        grids = [real[position].astype(np.float32) for position in finest_first]
        rows = detections.darknet_rows(grids, np.reshape(anchors, (-1, each, 2)), size)
        return detections.yolo(rows, values - 5, True, size).suppressed(threshold)

    note = "the outputs are read as the raw grids of a YOLO"
    return Decoder(values - 5, outputs, False, note, boxes=boxes, threshold=0.25)


def _fomo(outputs: Sequence[Port], size: tuple[int, int], is_asked: bool) -> Decoder | None:
    """A softmax in each cell of a grid that is much coarser than the picture."""
    if len(outputs) != 1 or len(shape := outputs[0].shape) != 4 or shape[0] != 1 or shape[3] < 2:
        return None
    is_coarse = all(1 < cells <= pixels / 4 for cells, pixels in zip(shape[1:3], size, strict=True))
    if not (is_asked or (is_coarse and _made_by(outputs[0]) == "SOFTMAX")):
        return None

    def boxes(real: Sequence[Array], threshold: float) -> Detections:
        return detections.fomo(real[0][0], threshold).best(threshold)

    note = "the output is read as FOMO's grid; if it is a mask, pass --decode mask"
    return Decoder(shape[3] - 1, outputs, True, note, boxes=boxes)


def _mask(outputs: Sequence[Port], size: tuple[int, int] | None) -> Decoder | None:
    """A class, a score, or a score for each class, at each point of a grid like the picture."""

    def is_like_picture(height: int, width: int) -> bool:
        if size is None or min(height, width) < 2:
            return min(height, width) > 3
        return 32 * height >= size[0] and math.isclose(
            height * size[1], width * size[0], rel_tol=0.1
        )

    for port in outputs:
        shape = (*port.shape, 1) if len(port.shape) == 3 else port.shape
        if len(shape) == 4 and shape[0] == 1:
            is_planar = not is_like_picture(*shape[1:3]) or shape[1] < shape[2] == shape[3]
            if not is_planar or is_like_picture(*shape[2:]):
                break
    else:
        return None
    position, channels = outputs.index(port), shape[1 if is_planar else 3]
    maker = _maker(port)
    holds_classes = channels == 1 and port.dtype.kind in "iu" and port.dtype.itemsize > 1
    classes = 0 if holds_classes else max(channels, 2)
    if maker and maker.name == "ARG_MAX":
        source, axis = (port.graph.tensors[index] for index in maker.inputs)
        holds_classes, classes = True, 0
        with suppress(IndexError):
            classes = 0 if axis.data is None else source.shape[axis.data.flat[0]]

    def mask(real: Sequence[Array], threshold: float) -> Array:
        grid = np.atleast_3d(real[position][0])
        grid = np.moveaxis(grid, 0, -1) if is_planar else grid
        if channels > 1:
            return np.asarray(grid.argmax(axis=-1))
        if holds_classes:
            return grid[..., 0].astype(np.int64).clip(0)
        is_logit = _made_by(port) != "LOGISTIC" and grid.min() < 0
        scores = detections.sigmoid(grid) if is_logit else grid
        return (scores[..., 0] >= threshold).astype(np.int64)

    note = "the output is read as a mask, and a class's score is its share of the picture"
    return Decoder(classes, [port], bool(port.metadata.labels), note, mask=mask)


def _picture_size(graph: Subgraph) -> tuple[int, int] | None:
    match graph.tensors[graph.inputs[0]].shape if graph.inputs else ():
        case (1, height, width, 1 | 3 | 4) | (1, 1 | 3, height, width) if min(height, width) > 1:
            return height, width
    return None


def _maker(port: Port) -> Operator | None:
    """The last operator that does more to an output than change its type or shape."""
    index = port.index
    for operator in reversed(port.graph.operators):
        if index in operator.outputs:
            if operator.name not in KEEPS_ORDER or not operator.inputs:
                return operator
            index = operator.inputs[0]
    return None


def _made_by(port: Port) -> str:
    return maker.name if (maker := _maker(port)) else ""
