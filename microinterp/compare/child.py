"""The process in which a peer runs. It answers each pickled request with arrays or a complaint."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from microinterp.compare.peers import COMPILED
from microinterp.files.feeds import invoke
from microinterp.litert.stand_in import real_litert
from microinterp.measure.timing import buffered_inference
from microinterp.schema import Array, Shape, read_model
from microinterp.schema.table import FileBytes

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]

MICRO_ARENA_BYTES = 1 << 30
"""Room for every tensor at once. Pages that are never touched cost nothing."""

RESOLVERS = {
    "litert": "BUILTIN_REF",
    "litert-fast": "AUTO",
    "litert-plain": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
}


def load_litert(peer: str, content: bytes, threads: int = 1) -> Any:
    litert = real_litert()
    interpreter = litert.Interpreter(
        model_content=content,
        experimental_op_resolver_type=litert.OpResolverType[RESOLVERS[peer]],
        num_threads=threads,
    )
    interpreter.allocate_tensors()
    return interpreter


def load_compiled(content: bytes, threads: int = 1) -> Any:
    litert = real_litert("compiled_model")
    options = litert.Options(cpu_options=litert.CpuOptions(num_threads=threads))
    return litert.CompiledModel.from_buffer(content, options=options)


def _compiled(content: bytes) -> Runner:
    model, record = load_compiled(content), read_model(content)

    def run(arrays: Sequence[Array]) -> list[Array]:
        call = buffered_inference(model, record, arrays, {})
        results = call()
        call()  # An output that LiteRT sizes as it runs is refused only from the second call on.
        return [results[index] for index in record.subgraphs[0].outputs]

    return run


def _litert(peer: str, content: bytes) -> Runner:
    interpreter = load_litert(peer, content)
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def run(arrays: Sequence[Array]) -> list[Array]:
        invoke(interpreter, arrays)
        return list(map(interpreter.get_tensor, outputs))

    return run


def _micro(content: bytes, output_count: int) -> Runner:
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(content, arena_size=MICRO_ARENA_BYTES)

    def run(arrays: Sequence[Array]) -> list[Array]:
        for position, array in enumerate(arrays):
            interpreter.set_input(array, position)
        interpreter.invoke()
        return list(map(interpreter.get_output, range(output_count)))

    return run


def _onert(content: bytes, first: Sequence[Array]) -> Runner:
    # Its usual planner overwrites an output that a later operator also reads.
    os.environ["CPU_MEMORY_PLANNER"] = "Bump"
    from onert.native import libnnfw_api_pybind as onert

    # It reads only files, and knows their format by the suffix.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.circle" if FileBytes(content).is_circle else "model.tflite")
        path.write_bytes(content)
        session = onert.infer.nnfw_session(str(path), "cpu")

    def resize(shapes: Sequence[Shape]) -> None:
        for position, shape in enumerate(shapes):
            info = session.input_tensorinfo(position)
            if tuple(info.dims) != shape:
                info.rank, info.dims = len(shape), list(shape)
                session.set_input_tensorinfo(position, info)

    resize([array.shape for array in first])  # It cannot prepare for free axes.
    session.set_prepare_config(onert.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    session.prepare()

    def run(arrays: Sequence[Array]) -> list[Array]:
        resize([array.shape for array in arrays])
        dense = [array.copy() for array in arrays]  # It reads them only when it runs.
        for position, array in enumerate(dense):
            session.set_input(position, array)
        session.run()
        return list(map(session.get_output, range(session.output_size())))

    return run


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a peer prints must not mix with the answers.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        job, arrays = pickle.load(sys.stdin.buffer)
        try:
            if job:
                peer, content, count = job
                if peer == "micro":
                    run = _micro(content, count)
                elif peer == "onert":
                    run = _onert(content, arrays)
                elif peer == COMPILED:
                    run = _compiled(content)
                else:
                    run = _litert(peer, content)
            pickle.dump(run(arrays), answers)
        except Exception as error:
            pickle.dump(str(error).strip() or type(error).__name__, answers)
        answers.flush()


if __name__ == "__main__":
    serve()  # Its end frees the interpreter, which is when a damaged heap shows.
    os._exit(0)
