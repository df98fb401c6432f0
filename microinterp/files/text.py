"""Text files as lines."""

from microinterp.schema import InputError


def lines_of(content: bytes) -> list[str]:
    """The lines of UTF-8 text, without the spaces around them."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    return [line.strip(" ") for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]
