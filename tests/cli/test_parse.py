import shlex

import pytest

from orchestrator.cli.parse import format_help, parse
from orchestrator.cli.verbs import VERBS
from orchestrator.core.errors import BadInput


def read(line):
    name, *words = shlex.split(line)
    return parse(VERBS[name], words)


@pytest.mark.parametrize(
    ("line", "flags", "words", "command"),
    [
        ("logs -fn50 w-3", {"follow": True, "lines": "50"}, ["w-3"], []),
        ("logs --grep -n --json", {"grep": "-n", "json": True}, [], []),
        ("logs --grep=--json", {"grep": "--json"}, [], []),
        ("kill w-0 -R", {"dry-run": True}, ["w-0"], []),
        ("tensorboard a b", {}, ["a", "b"], []),
        ("deploy --args --help --setup ''", {"args": "--help", "setup": ""}, [], []),
        ("deploy --set a=1 --set=b=2", {"set": ["a=1", "b=2"]}, [], []),
        ("deploy -- x --help '' -- -n", {}, [], ["x", "--help", "", "--", "-n"]),
        ("kill a b -h", {"help": True}, [], []),
    ],
)
def test_a_line_is_read(line, flags, words, command):
    options = read(line)
    assert (options.flags, options.words, options.command) == (flags, words, command)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("kill --run ''", "--run is empty"),
        ("kill --run=", "--run is empty"),
        ("kill ''", "an empty word"),
        ("kill --run --dry-run", "--run needs a value"),
        ("kill --run", "--run"),
        ("kill --run a --run b", "--run is given twice"),
        ("logs -n 1 --lines 2", "--lines is given twice"),
        ("kill --all=no", "--all"),
        ("kill --al", "--all"),
        ("kill a b", "does not expect 'b'"),
        ("kill -- a", "takes no command"),
        ("deploy python x.py", "deploy -- python"),
        ("deploy --hosts -- x", "--hosts"),
        ("deploy --", "no command follows"),
    ],
)
def test_a_mistake_is_refused_with_a_hint(line, expected):
    with pytest.raises(BadInput) as caught:
        read(line)
    assert caught.value.hint
    assert expected in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_help_fits_80_columns_and_its_examples_are_valid(verb):
    text = format_help("orch", verb)
    assert max(map(len, text.splitlines())) <= 80
    assert verb.examples
    for example in verb.examples:
        assert example.split()[0] == verb.name
        assert f"orch {example}" in text
        read(example)
