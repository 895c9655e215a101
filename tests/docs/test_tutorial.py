"""The files and commands of docs/tutorial.md work as they are written, on a bare host."""

import sys

import pytest

from tests.docs.pages import blocks, shape
from tests.docs.servers import Http, serve
from tests.support.hosts import finish
from tests.support.jobs import await_end, runs_on
from tests.support.wheels import make_bare, write_uv_wheel

PAGE = "docs/tutorial.md"


def as_script():
    """Join the page's commands and files, in order. A file's first line has its name."""
    steps = []
    for text in blocks(PAGE, "sh", "python", "yaml"):
        if text.startswith("# "):
            steps.append(f"cat > {text.split()[1]} <<'EOF'\n{text}EOF\n")
        else:
            steps.append(text)
    return "".join(steps)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_from_a_bare_host_to_the_best_checkpoint(desk, tmp_path, online):
    host = desk.hosts["gpu1"]
    wheelhouse = tmp_path / "wheels"
    write_uv_wheel(wheelhouse)
    make_bare(host, wheelhouse)
    version = host.run("python3 -V").stdout.split()[1]
    download = ["download", "--only-binary=:all:", "--python-version", version, "-d", wheelhouse]
    finish([*online, sys.executable, "-m", "pip", *download, "numpy"], timeout=300)
    (desk.project / "tasks.py").unlink()

    with serve(Http) as (address, received):
        topic = {"NTFY_URL": f"http://{address}/topic"}
        output = desk.run("bash", "-ec", as_script(), env=topic, timeout=280).stdout
        await_end(desk)

    message, table, checkpoint = blocks(PAGE, "text")
    assert shape(message) in [shape(body) for _, body in received]
    assert shape(table) in shape(output)
    assert checkpoint in output
    assert runs_on(host) == []
