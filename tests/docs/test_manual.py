"""docs/commands.md and docs/api.md say what the program does."""

import inspect
import re

import pytest

import orchestrator
from orchestrator.cli.verbs import COMMON, JOB, VERBS
from orchestrator.config.job.flags import JobArguments
from orchestrator.core.model.report import State
from tests.docs.pages import sections
from tests.support.pythons import CHECKOUT

SECTIONS = sections("docs/commands.md")


def first_column(section):
    return " ".join(re.findall(r"(?m)^\| (.*?) \|", SECTIONS[section]))


def flags_in(section):
    return set(re.findall(r"`(--?[a-z-]+)", first_column(section)))


def spellings(flags):
    return {word for flag in flags for word in (f"--{flag.name}", f"-{flag.short}")} - {"-"}


def test_every_verb_flag_and_state_is_there_and_no_other():
    assert {title for title in SECTIONS if title.islower()} == set(VERBS)
    assert flags_in("On every verb") == spellings(COMMON)
    assert flags_in("Flags that describe a job") == spellings(JOB)
    for name, verb in VERBS.items():
        shared = JOB if set(JOB) <= set(verb.flags) else ()
        assert flags_in(name) == spellings(set(verb.own_flags).difference(shared)), name
    assert re.findall(r"`(\w+)`", first_column("States")) == [state.value for state in State]


@pytest.mark.parametrize("function", [orchestrator.deploy, orchestrator.find_run])
def test_the_api_page_names_every_argument_and_member(function):
    page = (CHECKOUT / "docs/api.md").read_text()
    members = [name for name in vars(orchestrator.Run) if not name.startswith("_")]
    arguments = list(inspect.signature(function).parameters)
    if arguments[-1] == "arguments":
        arguments[-1:] = JobArguments.__annotations__
    for name in [*arguments, *members]:
        assert re.search(rf"[`(]{name}\b", page), name
