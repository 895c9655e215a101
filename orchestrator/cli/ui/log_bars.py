"""Fit a progress bar that a process has drawn for its own wide terminal into a narrow one."""

import re

from rich.cells import cell_len

# This finds the drawing between tqdm's two `|`, or a line such as Rich and Keras draw.
_DRAWING = re.compile(r"(?<=\|)[█▏▎▍▌▋▊▉#\d ]{10,}(?=\|)|[━╸╺]{10,}")
_PERCENT = re.compile(r"\d+%\s*\|?$")
_NARROWEST = 5


def fit(line: str, width: int) -> str:
    """Narrow the bar's drawing, then drop it, and then its title, so that the numbers stay."""
    drawing = _DRAWING.search(line)
    excess = cell_len(line) - width
    if drawing is None or excess <= 0:
        return line
    before = line[: drawing.start()]
    after = line[drawing.end() :]
    columns = len(drawing[0]) - excess
    if columns >= _NARROWEST:
        narrow = "".join(drawing[0][at * len(drawing[0]) // columns] for at in range(columns))
        return before + narrow + after
    numbers = after.lstrip("| ")
    titled = f"{before.rstrip('| ')} {numbers}".strip()
    if cell_len(titled) <= width:
        return titled
    percent = _PERCENT.search(before)
    return f"{percent[0].rstrip('| ')} {numbers}" if percent else numbers
