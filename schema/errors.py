"""The errors that microinterp raises on purpose.

Each is also the built-in type that LiteRT raises in the same place, so that handlers carry over.
"""


class Error(Exception):
    """The base of every error that microinterp raises on purpose."""


class ModelError(Error, ValueError):
    """The file is not a valid model."""


class UnsupportedError(Error, ValueError, RuntimeError):
    """The model, or the request, is valid but needs something that microinterp lacks."""


class LimitError(Error, ValueError, RuntimeError):
    """The model passes a stated limit, or does not fit the memory that it was given."""


class ConfigureError(Error, ValueError, RuntimeError):
    """An operator's types, shapes or options do not fit together."""


class InputError(Error, ValueError):
    """The caller passed a value that does not fit the model."""


class ExecutionError(Error, RuntimeError):
    """An inference failed, or a call came in the wrong order."""
