import pytest

from orchestrator.agent.packages import inputs
from orchestrator.core.errors import OrchestratorError

PATHS = ["-e .", ".[dev]", "-e libs/a", "./a", "libs/a", "a-1-py3-none-any.whl", "-f wheels"]
OTHERS = [
    "numpy>=1.26  # see docs/a.md",
    "-e git+file:///srv/a#egg=a",
    "--extra-index-url http://localhost/simple",
    "-f /shared/wheels",
    "--find-links=http://localhost/wheels",
    "a @ file:///shared/a.whl",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line", [*PATHS, *OTHERS])
def test_a_path_of_the_project_is_seen_also_in_an_included_file(tmp_path, line, encoding):
    (tmp_path / "more").mkdir()
    (tmp_path / "top.txt").write_text("-r more/a.txt\r\n", encoding=encoding)
    (tmp_path / "more/a.txt").write_text(f"{line}\r\n-r ../top.txt\r\n", encoding=encoding)
    assert inputs.read(str(tmp_path), "top.txt").takes_project_files == (line in PATHS)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(OrchestratorError, match=r"names uv\.lock, which is no file"):
        inputs.read(str(tmp_path), "uv.lock")


@pytest.mark.parametrize(
    ("name", "text", "takes_files"),
    [
        ("pyproject.toml", '[tool.hatch.version]\npath = "src/a.py"', False),
        ("pyproject.toml", '[tool.uv.sources]\na = { path = "libs/a" }', True),
        ("uv.lock", 'source = { editable = "." }', False),
        ("uv.lock", 'source = { registry = "/wheels" }\nwheels = [{ path = "a.whl" }]', False),
        ("uv.lock", 'source = { editable = "libs/a" }', True),
    ],
)
def test_only_a_package_from_a_path_ties_a_project_to_its_files(tmp_path, name, text, takes_files):
    (tmp_path / name).write_text(text)
    assert inputs.read(str(tmp_path), name).takes_project_files == takes_files
