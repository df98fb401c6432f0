"""Lists of class names: one a line, perhaps numbered, perhaps saved from a spreadsheet."""

import csv
import re
from itertools import dropwhile, pairwise

from microinterp.files.text import lines_of
from microinterp.schema import InputError

NUMBERED = re.compile(r'"?(\d{1,9})"?\s*([,;:\t ])\s*(\S.*)')
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
HEADING = re.compile(r"#.*|((class|display)[ _]?)?(label|name|class|category)(s|es)?", re.I)


def read_labels(content: bytes, classes: int | None) -> dict[int, str]:
    """Class numbers and their names.

    `classes` is how many the model has, where that is known. It settles whether a blank line or a
    first line is a class, and a list of another length is refused, since it would shift the names.
    """
    lines = [line.strip(",;\t ") for line in lines_of(content)]
    while lines and not lines[-1]:
        lines.pop()
    filled = list(filter(None, lines))
    if not filled:
        raise InputError("the file holds no labels")
    if numbered := _numbered(filled, classes):
        return numbered
    named = list(dropwhile(HEADING.fullmatch, filled))
    foreground = named[1:] if named and named[0].lower().strip("_") == "background" else named
    readings = [filled, lines, named, foreground]
    if not classes:
        readings = [list(dropwhile(HEADING.fullmatch, lines))]
    for names in readings:
        if classes in (None, len(names)):
            return {number: _unquoted(name) for number, name in enumerate(names) if name}
    raise InputError(
        f"the file has {len(filled)} labels, from {filled[0][:40]!r} to {filled[-1][:40]!r}, but "
        f"the model has {classes} classes; remove any title or extra class, or number the lines"
    )


def _numbered(lines: list[str], classes: int | None) -> dict[int, str] | None:
    """The labels of lines such as `0 cat` or `0,/m/01yrx,cat`, or None if they are not numbered."""
    body = list(dropwhile(lambda line: not NUMBERED.fullmatch(line), lines))
    matches = list(filter(None, map(NUMBERED.fullmatch, body)))
    if len(matches) < len(body) or 2 * len(body) < len(lines):
        return None
    numbers = [int(match[1]) for match in matches]
    headings = lines[: -len(body)]
    names = [_name(match[3], match[2], headings[-1] if headings else "") for match in matches]
    if classes and numbers == list(range(1, classes + 1)):
        return dict(enumerate(names))
    rises = all(earlier < later for earlier, later in pairwise(numbers))
    fits = numbers[0] == 0 and numbers[-1] < classes if classes else numbers[0] <= 1
    return dict(zip(numbers, names, strict=True)) if rises and fits else None


def _name(rest: str, delimiter: str, header: str) -> str:
    """All that follows the number, or its last column where a header shows several."""
    if delimiter in ",;\t" and header.count(delimiter) > 1:
        try:
            return next(csv.reader([rest], delimiter=delimiter, skipinitialspace=True))[-1]
        except csv.Error as error:
            raise InputError(str(error)) from None
    return _unquoted(rest)


def _unquoted(cell: str) -> str:
    quoted = QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"').strip() if quoted else cell
