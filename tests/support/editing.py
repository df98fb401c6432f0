"""Edits models through LiteRT's own schema code, which shares nothing with ours."""

import flatbuffers
from ai_edge_litert import schema_py_generated as peer_schema


def unpacked(content):
    return peer_schema.ModelT.InitFromPackedBuf(content)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def with_offset_buffers(content):
    """The same model with its weights after the FlatBuffer, as in files above 2 GB."""
    model, start, tail = unpacked(content), len(content) + 1024, b""
    for buffer in model.buffers:
        if buffer.data is not None:
            buffer.offset, buffer.size = start + len(tail), len(buffer.data)
            tail, buffer.data = tail + bytes(buffer.data), None
    return packed(model).ljust(start, b"\0") + tail
