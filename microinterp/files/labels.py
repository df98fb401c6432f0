"""Lists of class names: one a line, perhaps numbered, perhaps saved from a spreadsheet."""

import csv
import re
from itertools import dropwhile, zip_longest

from microinterp.files.text import lines_of
from microinterp.schema import InputError

NUMBERED = re.compile(r'"?(\d{1,9})"?\s*[,;:\t ]\s*(\S.*)')
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
NAME = re.compile(r"((class|display)[ _]?)?(label|name|class|category)(s|es)?", re.IGNORECASE)
HEADING = re.compile(f'#.*|"?{NAME.pattern}"?', re.IGNORECASE)
MOST_TITLES = 5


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
    if columns := _from_columns(filled):
        lines = filled = columns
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


def _from_columns(lines: list[str]) -> list[str] | None:
    """The names, after their numbers if any, of a table whose header says where they are."""
    for start, header in enumerate(lines[:MOST_TITLES]):
        delimiter = max(",;\t", key=header.count)
        headings = [cell.strip('" ') for cell in header.split(delimiter)]
        if len(headings) < 2 or not any(map(NAME.fullmatch, headings)) or NUMBERED.match(header):
            continue
        try:
            rows = list(csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(str(error)) from None
        columns = list(zip(headings, zip_longest(*rows, fillvalue=""), strict=False))
        numbers = [cells for _, cells in columns if all(map(str.isdecimal, cells))]
        names = [
            cells for title, cells in columns if NAME.fullmatch(title) and cells not in numbers
        ]
        if names:
            quoted = ['"{}"'.format(name.replace('"', '""')) for name in names[-1]]
            return list(map(",".join, zip(*numbers[:1], quoted, strict=True)))
    return None


def _numbered(lines: list[str], classes: int | None) -> dict[int, str] | None:
    """The labels of lines such as `0 cat` or `0,cat`, or None if they are not numbered."""
    body = list(dropwhile(lambda line: not NUMBERED.fullmatch(line), lines))
    matches = list(filter(None, map(NUMBERED.fullmatch, body)))
    if len(matches) < len(body) or 2 * len(body) < len(lines):
        return None
    numbers, names = [int(match[1]) for match in matches], [_unquoted(m[2]) for m in matches]
    if classes == len(numbers) and numbers == list(range(1, len(numbers) + 1)):
        return dict(enumerate(names))
    fits = min(numbers) == 0 and max(numbers) < classes if classes else min(numbers) <= 1
    is_list = fits and len(set(numbers)) == len(numbers)
    return dict(zip(numbers, names, strict=True)) if is_list else None


def _unquoted(cell: str) -> str:
    quoted = QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"').strip() if quoted else cell
