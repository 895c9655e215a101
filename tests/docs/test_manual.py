"""docs/commands.md and docs/api.md say what the program does."""

import inspect
import json
import re

import pytest

import orchestrator
from orchestrator.cli.verbs import COMMON, JOB, VERBS
from orchestrator.config.job.flags import JobArguments
from orchestrator.core.model.report import State
from tests.support.jobs import job
from tests.support.pythons import CHECKOUT

_, *PARTS = re.split(r"(?m)^#+ (.*)\n", (CHECKOUT / "docs/commands.md").read_text())
SECTIONS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))


def first_column(section):
    return " ".join(re.findall(r"(?m)^\| (.*?) \|", SECTIONS[section]))


def flags_in(section):
    return set(re.findall(r"`(--?[a-z-]+)", first_column(section)))


def spellings(flags):
    return {word for flag in flags for word in (f"--{flag.name}", f"-{flag.short}")} - {"-"}


def assert_has_the_fields(real, shown, where):
    if isinstance(shown, dict):
        for key in shown.keys() - {"a3c-20261231-041207-7f3a", "lr"}:
            assert key in real, f"{where} has no {key}"
            assert_has_the_fields(real[key], shown[key], f"{where}.{key}")
    elif isinstance(shown, list) and shown and isinstance(shown[0], dict):
        assert_has_the_fields(real[0], shown[0], where)


def test_every_verb_flag_and_state_is_there_and_no_other():
    assert {title for title in SECTIONS if title.islower()} == set(VERBS)
    assert flags_in("On every verb") == spellings(COMMON)
    assert flags_in("Flags that describe a job") == spellings(JOB)
    for name, verb in VERBS.items():
        shared = JOB if set(JOB) <= set(verb.flags) else ()
        assert flags_in(name) == spellings(set(verb.own_flags).difference(shared)), name
    assert re.findall(r"`(\w+)`", first_column("States")) == [state.value for state in State]


def test_the_json_examples_have_the_real_fields(local_desk):
    desk = local_desk
    desk.gpus.install(1)
    desk.inventory(job("echo loss={lr}; sleep 600", workers=1, matrix={"lr": [1]}, grace=1))
    desk.orch("deploy")
    examples = {v: re.search(r"```json\n(.*?)```", text, re.S) for v, text in SECTIONS.items()}
    commands = [
        "status",
        "show",
        "hosts",
        "runs",
        "pull",
        "results",
        "doctor",
        "exec -- true",
        "kill",
        "clean -y",
    ]
    assert {line.split()[0] for line in commands} == {v for v in examples if examples[v]}
    for verb, *words in map(str.split, commands):
        shown = json.loads(examples[verb][1])
        if verb == "status":
            shown["tensorboard"] = None
        assert_has_the_fields(desk.json(verb, *words), shown, verb)


@pytest.mark.parametrize("function", [orchestrator.deploy, orchestrator.find_run])
def test_the_api_page_names_every_argument_and_member(function):
    page = (CHECKOUT / "docs/api.md").read_text()
    members = [name for name in vars(orchestrator.Run) if not name.startswith("_")]
    arguments = list(inspect.signature(function).parameters)
    if arguments[-1] == "arguments":
        arguments[-1:] = JobArguments.__annotations__
    for name in [*arguments, *members]:
        assert re.search(rf"[`(]{name}\b", page), name
