"""Split remote output into lines, make it safe for a terminal, and make numbers easy to read."""

import codecs
import re
import sys
from typing import AnyStr, List

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class LineBuffer:
    """Turns bytes that arrive in chunks into whole lines of text, without their newlines."""

    def __init__(self, longest: int = sys.maxsize) -> None:
        """A line that grows past `longest` characters is given out without waiting for its end."""
        self._longest = longest
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.open_line = ""

    def feed(self, data: bytes) -> List[str]:
        """Return the lines that `data` completes."""
        lines = (self.open_line + self._decoder.decode(data)).split("\n")
        self.open_line = "" if len(lines[-1]) > self._longest else lines.pop()
        return lines

    def flush(self) -> List[str]:
        """Return the last line, if the output ended without a newline."""
        line = self.open_line + self._decoder.decode(b"", final=True)
        self.open_line = ""
        return [line] if line else []


def last_state(line: AnyStr) -> AnyStr:
    """Return the last version of a line that is redrawn with carriage returns, as a bar is."""
    carriage_return = b"\r" if isinstance(line, bytes) else "\r"
    return line.rstrip(carriage_return).rpartition(carriage_return)[2]


def drop_old_states(line: AnyStr) -> AnyStr:
    """Like `last_state`, but keep the carriage returns, so that the line can be redrawn again."""
    carriage_return = b"\r" if isinstance(line, bytes) else "\r"
    start = line.rstrip(carriage_return).rfind(carriage_return)
    return line[max(0, start) :]


def printable(text: str) -> str:
    """Remove all that a terminal would act on, except tabs and newlines."""
    return re.sub(f"{_ESCAPE}|{_CONTROL}", "", text)


def colours_only(text: str) -> str:
    """Like `printable`, but keep colours and the carriage returns of progress bars."""
    return re.sub(rf"(\x1b\[[0-9;]*[mK]|\r)|{_ESCAPE}|{_CONTROL}", r"\1", text)


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def screen_lines(output: bytes) -> List[str]:
    """Return the lines that a terminal would be left showing after `output`."""
    lines = output.decode(errors="replace").rstrip("\r\n").split("\n")
    return [printable(last_state(line)) for line in lines]


def duration(seconds: float) -> str:
    """Write a time in its two largest units, such as 3h05m."""
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    if minutes:
        return f"{minutes}m{seconds:02}s"
    return f"{seconds}s"


def size(count: float) -> str:
    """Write a number of bytes in decimal units, such as 4.2 MB."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" or count >= 10 else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def number(value: float) -> str:
    """Write a metric with the digits that tell trials apart, and a count in full."""
    if abs(value) < 1e15 and value == int(value):
        return str(int(value))
    return f"{value:.5g}"


def plural(count: int, noun: str) -> str:
    """Write a count with its noun, such as "1 file" or "1,200 files"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: List[str], most: int = 3) -> str:
    """List the first names, and count the rest."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed
