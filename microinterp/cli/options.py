"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
HtmlOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write a self-contained HTML page.")
]
EngineOption = Annotated[
    Literal["auto", "numba", "numpy"], typer.Option(help="Compiled code (numba), or NumPy.")
]
MatchOption = Annotated[
    Literal["litert", "micro"],
    typer.Option(help="Whose integers to give where LiteRT and TFLite Micro disagree."),
]
