"""Draw cells with Rich. Importing Rich takes time, so this module is imported only to draw.

Rich is given `Text` objects and never strings, so it finds no markup and highlights nothing.
"""

import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

from rich.cells import cell_len
from rich.console import Console as RichConsole
from rich.control import Control
from rich.progress_bar import ProgressBar
from rich.segment import ControlType, Segment, Segments
from rich.text import Span, Text

from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Bar, Cell, Line, Styled
from orchestrator.core.text import printable

LINE_START = str(Control(ControlType.CARRIAGE_RETURN))
ERASE_REST_OF_LINE = str(Control((ControlType.ERASE_IN_LINE, 0)))
ERASE_LINE_ABOVE = str(Control.move(y=-1)) + LINE_START + ERASE_REST_OF_LINE

_UNLIMITED = 10**9
_COLUMN_GAP = 2
_NARROWEST_WRAP = 30


class _DrawnCell(NamedTuple):
    plain: str
    width: int
    spans: list[Span]


class Canvas:
    """Lays out and colours text for one stream. It writes nothing itself."""

    def __init__(self, stream: TextIO) -> None:
        can_redraw = terminal.can_redraw(stream)
        self.rich = RichConsole(
            file=stream,
            force_terminal=can_redraw,
            force_interactive=can_redraw,
            color_system="standard" if terminal.has_colour(stream) else None,
            width=_UNLIMITED,
        )

    def text(self, cells: Line) -> Text:
        """Join cells, and remove all that could drive the terminal."""
        text = Text()
        for cell in cells:
            if isinstance(cell, Bar):
                text.append_text(self._bar(cell))
            elif isinstance(cell, Styled):
                text.append(printable(cell.text), cell.style)
            else:
                text.append(printable(cell))
        return text

    def line(self, cells: Line, width: int | None = None) -> Text:
        """Like `text`, but keep to one line, and cut it at `width`."""
        text = self.text(cells)
        text.plain = text.plain.replace("\n", " ").replace("\t", " ")
        return _cut(text, width)

    def table(
        self, header: Sequence[str], rows: Sequence[Line], width: int | None, wraps: bool = False
    ) -> list[Text]:
        """Return the lines of a table, without its empty columns.

        Lines are cut at `width`. Rich would rather narrow every column, but the first ones hold
        names that users must read whole. If the table `wraps`, a line goes on below instead.
        """
        columns = []
        for index, title in enumerate(header):
            cells = [self._cell(row[index]) for row in rows]
            if any(cell.plain for cell in cells):
                columns.append([self._cell(Styled(title, "bold")), *cells])
        # Rich's own table would take seconds for thousands of rows.
        widths = [max(cell.width for cell in column) + _COLUMN_GAP for column in columns]
        lines = [_table_line(row_cells, widths) for row_cells in zip(*columns, strict=True)]
        if wraps and width is not None:
            last_column = sum(widths[:-1])
            indent = min(last_column, width - _NARROWEST_WRAP)
            return [part for line in lines for part in _wrap(line, width, indent)]
        return [_cut(line, width) for line in lines]

    def render(self, text: Text) -> str:
        """Return the text with the escape codes of its styles, if the stream takes colours."""
        if self.rich.color_system is None:
            return text.plain
        with self.rich.capture() as capture:
            self.rich.print(self._segments(text), crop=False, end="")
        return capture.get()

    def _cell(self, cell: Cell) -> _DrawnCell:
        if isinstance(cell, str):
            cell = Styled(cell)
        if isinstance(cell, Styled) and cell.text.isprintable():  # Most are, which saves time.
            spans = [Span(0, len(cell.text), cell.style)] if cell.text and cell.style else []
            return _DrawnCell(cell.text, cell_len(cell.text), spans)
        text = self.line([cell])
        return _DrawnCell(text.plain, text.cell_len, text.spans)

    def _segments(self, text: Text) -> Segments:
        return Segments(
            Segment.apply_style(text.render(self.rich), self.rich.get_style(text.style))
        )

    def _bar(self, bar: Bar) -> Text:
        drawn = ProgressBar(
            total=1,
            completed=bar.share,
            width=bar.width,
            style="dim",
            complete_style="cyan",
            finished_style="cyan",
        )
        text = _join(self.rich.render(drawn))
        text.align("left", bar.width)  # Without colours, Rich draws only the filled part.
        return text.append(f" {printable(bar.label)}")


def _table_line(cells: Sequence[_DrawnCell], widths: list[int]) -> Text:
    plain = ""
    spans = []
    for cell, width in zip(cells, widths, strict=True):
        spans += [span.move(len(plain)) for span in cell.spans]
        plain += cell.plain + " " * (width - cell.width)
    line = Text(plain, spans=spans)
    line.rstrip()
    return line


def _join(segments: Iterable[Segment]) -> Text:
    return Text.assemble(*((segment.text, segment.style or "") for segment in segments))


def _wrap(line: Text, width: int, indent: int) -> list[Text]:
    parts = textwrap.wrap(
        line.plain,
        width,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    if len(parts) < 2:
        return [line]
    return [line[: len(parts[0])], *map(Text, parts[1:])]


def _cut(text: Text, width: int | None) -> Text:
    if width is not None:
        text.truncate(width, overflow="ellipsis")
    return text
