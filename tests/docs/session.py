"""The README's session, run for real. `python -m tests.docs.session` draws its picture."""

import re
import tempfile
from html import escape
from pathlib import Path

from tests.docs.pages import blocks
from tests.docs.servers import Http, serve
from tests.support.desk import Desk
from tests.support.jobs import await_end
from tests.support.pythons import CHECKOUT

PICTURE = CHECKOUT / "docs/session.svg"
COLUMNS = 80
_TRAIN = CHECKOUT / "examples/tuning/train.py"
# The trials wait for this file, so that all four are running when `deploy` shows them.
_AWAIT_GO = """\
import os, time

while not os.path.exists(os.path.expanduser("~/go")):
    time.sleep(0.1)
"""
_CAPTION = "\x1b[2m# You close the laptop. When the run ends, this reaches your phone:\x1b[0m"
_STYLES = {
    "1": 'font-weight="bold" fill="#ffffff"',
    "2": 'fill="#9198a1"',
    "32": 'fill="#56d364"',
    "33": 'fill="#e3b341"',
    "36": 'fill="#39c5cf"',
}


def play(desk):
    """Return the lines that stay on the terminal, with their colour codes."""
    desk.write("hosts.yaml", blocks("README.md", "yaml")[0])
    desk.write("train.py", _AWAIT_GO + _TRAIN.read_text())
    for host in desk.hosts.values():
        host.gpus.install(2)
    with serve(Http) as (address, received):
        started = _run_command(desk, "deploy", env={"NTFY_URL": f"http://{address}/topic"})
        for host in desk.hosts.values():
            host.write("go", "")
        await_end(desk)
    _, message = received[-1]
    told = [f"  \x1b[33m{line}\x1b[0m" for line in message.splitlines()]
    return [*started, "", _CAPTION, *told, "", *_run_command(desk, "results")]


def plain(line):
    return re.sub(r"\x1b\[\d+m", "", line)


def draw_svg(lines):
    width = COLUMNS * 8.5 + 32
    height = len(lines) * 19 + 28
    rows = [
        f'<text x="16" y="{28 + 19 * at}" xml:space="preserve">{_spans(line)}</text>'
        for at, line in enumerate(lines)
        if line
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height}"'
            f' viewBox="0 0 {width:g} {height}" fill="#d1d7e0" font-size="14"'
            ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
            '<rect width="100%" height="100%" rx="8" fill="#151b23"/>',
            *rows,
            "</svg>\n",
        ]
    )


def _run_command(desk, words, env=None):
    terminal = desk.on_terminal(*words.split(), env=env)
    assert terminal.wait() == 0, terminal.shown
    rows = terminal.shown.removesuffix("\r\n").split("\r\n")
    kept = [row.rpartition("\r")[2].replace("\x1b[0K", "") for row in rows]
    return [f"$ \x1b[1morch {words}\x1b[0m", *kept]


def _spans(line):
    def span(match):
        return f"<tspan {_STYLES[match[1]]}>{match[2]}</tspan>"

    return re.sub(r"\x1b\[(\d+)m(.*?)\x1b\[0m", span, escape(line, quote=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Desk(Path(folder, "desk")) as desk:
        desk.add_ssh_host("gpu1")
        desk.add_ssh_host("gpu2")
        PICTURE.write_text(draw_svg(play(desk)), encoding="utf-8")
