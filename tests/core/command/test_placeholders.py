"""Whatever a value holds and wherever its placeholder stands, real bash sees it as text."""

import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrator.core.command.placeholders import fill, fill_argv, fill_bash
from orchestrator.core.errors import BadInput

PIECES = [*" \t\n\r'\"\\$`*?~=#;&|<>(){}[]!,.-/a7é\x01\x7f", "$(echo ran)", "{v}", "..", "END"]
values = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)

# Parts of one word, each with what it comes to; % is the value.
PARTS = {
    "{v}": "%",
    '"{v}"': "%",
    "'{v}'": "%",
    "$'\\t{v}\\t'": "\t%\t",
    '"it\'s {v}"': "it's %",
    "'say \"{v}\"'": 'say "%"',
    "\\'{v}": "'%",
    '"\\"{v}"': '"%',
    '"$A{v}"': "x%",
    "$A{v}": "x%",
    "${UNSET:-{v}}": "%",
    '"${UNSET:-{v}}"': "%",
    '"$(printf %s. {v})"': "%.",
    "\"$(printf %s. '{v}')\"": "%.",
    '"$(printf %s. "{v}")"': "%.",
    '"`printf %s. {v}`"': "%.",
    '"$(cat <<< {v}.)"': "%.",
    '"$(cat <<END\n\'{v}".\nEND\n)"': "'%\".",
    "$((1 + (2))){v}": "3%",
    '"\\{v}"': "\\%",
    "'\\{v}'": "\\%",
    "\\{v}": "%",
    "\\\\{v}": "\\%",
    "'{{v}}'": "{v}",
    "'{\"a\": {v}}'": '{"a": %}',
    "-#{v}": "-#%",
}


def output(line, value, folder, args=()):
    assignments, filled = fill_bash(line, lambda _: value, args)
    script = folder / "script"
    script.write_bytes("\n".join(["A=x", *assignments, filled]).encode())
    done = subprocess.run(["bash", script], cwd=folder, capture_output=True, check=True)
    assert done.stderr == b""
    return done.stdout.decode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bash")


@settings(max_examples=150)
@given(st.lists(st.lists(st.sampled_from(list(PARTS)), min_size=1, max_size=3), max_size=4), values)
@example([[part] for part in PARTS], "a  * '\"$(echo ran)\\")
@example([[part] for part in PARTS], "")
@example([[part] for part in PARTS], "n")
def test_value_is_text_within_its_word(folder, words, value):
    line = "# it's {v}\nprintf '%s\\0' first " + " ".join("".join(word) for word in words)
    expected = ["".join(PARTS[part].replace("%", value) for part in word) for word in words]
    assert output(line, value, folder).split("\0")[1:-1] == expected


@given(values)
@example("END")
def test_value_in_a_here_document(folder, value):
    assert output("cat <<END\n{v}\nafter\nEND", value, folder) == f"{value}\nafter\n"


@given(st.lists(values, max_size=4))
def test_args_stay_separate_words(folder, args):
    assert output("printf '%s\\0' first {args}", "", folder, args).split("\0")[1:-1] == args


@pytest.mark.parametrize(
    ("line", "value", "expected"),
    [
        ("echo {v}>file; cat file", "1", "1\n"),
        ("echo {a,{v}}", "b,c", "a b,c\n"),
        ("{v} 2>/dev/null || echo no such program", "A=y", "no such program\n"),
        ("echo $(({v} * 2))", "21", "42\n"),
        ("cat <<'END'\n$A{v}\nEND", "1e-4", "$A1e-4\n"),
    ],
)
def test_plain_value_forms_no_syntax_with_its_neighbours(folder, line, value, expected):
    assert output(line, value, folder) == expected


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("echo $(({v}))", "a[$(echo ran)]"),
        ("cat <<'END'\n{v}\nEND", "\nEND\necho ran"),
        ("cat <<'END'\n{v}\necho ran\nEND", "END"),
    ],
)
def test_value_that_cannot_stay_text_is_refused(line, value):
    with pytest.raises(BadInput, match="cannot stay text"):
        fill_bash(line, lambda _: value, [])


def test_ordinary_values_leave_the_command_readable():
    filled = fill_bash("python x.py --ps {v} {args}", lambda _: "a:1,b:2", ["--lr=1e-4"])
    assert filled == ([], "python x.py --ps a:1,b:2 --lr=1e-4")


def test_other_braces_are_left_alone_and_values_are_filled_once():
    assert fill('${v} {{v}} {"v": 1} {} {v}', lambda _: "{w}") == '${v} {v} {"v": 1} {} {w}'
    assert fill_argv(["{args}", "-{v}"], lambda _: "x y", ["{v}", ""]) == ["{v}", "", "-x y"]
