"""Advice can be followed as it stands: it names its run, and only flags that its verb takes."""

import ast
import re

from orchestrator.cli.verbs import VERBS
from tests.support.jobs import job
from tests.support.pythons import CHECKOUT

ACT_ON_A_RUN = ("kill", "restart", "resume", "wait", "pull")
EXAMPLES_OF_SYNTAX = ("`orch restart w-3`",)
FLAG = r"(?<![\w-])--([a-z][a-z-]*)"


def texts(node):
    """Every string of the code but docstrings, with the source of each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(
            part.value if isinstance(part, ast.Constant) else f"{{{ast.unparse(part.value)}}}"
            for part in node.values
        )
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def advised_commands():
    for path in (CHECKOUT / "orchestrator").rglob("*.py"):
        for text in texts(ast.parse(path.read_text())):
            for match in re.finditer(r"`(?:inv|orch) ([a-z][a-z-]*)([^`]*)`", text):
                yield match[0], match[1], match[2].partition(" -- ")[0]


def flags_of(verb):
    return {flag.name for flag in VERBS[verb].flags} | {"help"}


def test_an_advised_command_has_only_flags_of_its_verb():
    commands = list(advised_commands())
    assert len(commands) > 30
    assert not [c for c, verb, rest in commands if set(re.findall(FLAG, rest)) - flags_of(verb)]


def test_an_advised_command_that_acts_on_a_run_names_it():
    acting = [(c, rest) for c, verb, rest in advised_commands() if verb in ACT_ON_A_RUN]
    assert len(acting) > 15
    # `what` is a run's id, or a part of the run with --run and its id.
    unnamed = [c for c, rest in acting if not re.search(r"\{[\w.]*(run|name|what)\}", rest)]
    assert not set(unnamed).difference(EXAMPLES_OF_SYNTAX)


def test_a_resume_that_finds_no_room_advises_no_flag_of_deploy(local_desk):
    desk = local_desk
    host = desk.hosts["gpu1"]
    host.gpus.install(1)
    desk.inventory(job("true", workers=1))
    run = desk.json("deploy", "--hosts", "gpu1", "--gpus", "1", "--follow")["run"]
    host.gpus.busy(0)

    refusal = desk.orch("resume", check=1).stderr

    assert f"`orch resume {run} --share-gpus`" in refusal
    assert set(re.findall(FLAG, refusal)) <= flags_of("resume")
    assert desk.json("resume", "--share-gpus", "--follow")["state"] == "succeeded"
