"""Draw cells with Rich. Importing Rich takes time, so this module is imported only to draw.

Rich is given `Text` objects and never strings, so it finds no markup and highlights nothing.
"""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console as RichConsole
from rich.control import Control
from rich.progress_bar import ProgressBar
from rich.segment import ControlType, Segment, Segments
from rich.table import Table
from rich.text import Text

from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Bar, Line, Styled
from orchestrator.core.text import printable

LINE_START = str(Control(ControlType.CARRIAGE_RETURN))
ERASE_REST_OF_LINE = str(Control((ControlType.ERASE_IN_LINE, 0)))
ERASE_LINE_ABOVE = str(Control.move(y=-1)) + LINE_START + ERASE_REST_OF_LINE

_UNLIMITED = 10**9
_COLUMN_GAP = 2
_NARROWEST_WRAP = 30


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
        table = Table(box=None, padding=0, show_header=False)
        columns = []
        for index, title in enumerate(header):
            cells = [self.line([row[index]]) for row in rows]
            if any(cells):
                cells.insert(0, Text(title, "bold"))
                # With a given width and ready segments, Rich neither measures nor wraps each
                # cell, which would take seconds for a run of thousands of processes.
                table.add_column(width=max(cell.cell_len for cell in cells) + _COLUMN_GAP)
                columns.append([self._segments(cell) for cell in cells])
        for row_cells in zip(*columns, strict=True):
            table.add_row(*row_cells)
        if not columns:
            return []
        options = self.rich.options.update_width(_UNLIMITED)
        lines = [_join(line) for line in self.rich.render_lines(table, options, pad=False)]
        for line in lines:
            line.rstrip()
        if wraps and width is not None:
            last_column = sum(column.width or 0 for column in table.columns[:-1])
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
