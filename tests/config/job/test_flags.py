import shlex
from dataclasses import fields
from types import SimpleNamespace

import pytest

from orchestrator.cli.job_flags import request_of
from orchestrator.cli.parse import parse
from orchestrator.cli.verbs import VERBS
from orchestrator.config.job.flags import JOB_FLAGS, FlagTarget, Form, JobFlags, convert_arguments
from orchestrator.config.job.request import load_request
from orchestrator.config.schema.keys import JOB, ROLE
from orchestrator.core.model.job import Job


@pytest.mark.parametrize("flag", JOB_FLAGS.values(), ids=JOB_FLAGS)
def test_a_flag_has_its_key_or_field(flag):
    # A field takes the flag's value as it is, so it must be of the flag's own type.
    kind = bool if flag.form is Form.SWITCH else str | None
    names = {
        FlagTarget.JOB: set(JOB.keys),
        FlagTarget.WORKER: set(ROLE.keys),
        FlagTarget.FIELD: {field.name for field in fields(Job) if field.type == kind},
    }
    if flag.target is not FlagTarget.CUSTOM:
        assert {flag.key, *flag.replaces} <= names[flag.target]


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("--name x --mode nohup", {"name": "x", "mode": "nohup", "logdir": None}),
        ("--workers 2 --gpus 0.5", {"workers": 2, "gpus": 0.5}),
        ("--gpus 0", {"gpus": 0}),
        ("--ps 1 --count worker=3", {"ps": 1, "count": {"worker": 3}}),
        ("--cards 0,b:1", {"cards": [0, "b:1"]}),
        ("--set k=1 --env A=b=c", {"vars": {"k": 1}, "env": {"A": "b=c"}}),
        ("--secret A --secret B", {"secrets": ["A", "B"], "each": {}}),
        ("--each k=0..2", {"each": {"k": range(3)}}),
        ("--matrix k=a,b --parallel 1", {"matrix": {"k": ["a", "b"]}, "parallel": 1}),
        ("--args \"-x 'a b'\"", {"args": ["-x", "a b"]}),
        ("--share-gpus --queue", {"share_gpus": True, "queue": True, "profile": False}),
        ("--anywhere", {"anywhere": True}),
    ],
)
def test_flags_and_the_api_ask_for_the_same_job(project, line, arguments):
    unchanged = project.load("hosts: [a, b]\njob: {command: 'x {k}', vars: {k: 0}}")
    desk = SimpleNamespace(start=project.folder, inventory_path=None, prompts=None)
    from_flags = request_of(desk, parse(VERBS["deploy"], shlex.split(line)))
    flags = JobFlags(given=convert_arguments(arguments))
    assert load_request(None, None, flags, project.folder, None) == from_flags
    assert from_flags != unchanged


def test_the_api_refuses_an_unknown_argument():
    with pytest.raises(TypeError, match="wrokers"):
        convert_arguments({"wrokers": 2})
