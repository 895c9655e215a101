"""docs/json.md has every field that the program prints, and no other."""

import json
import re
from dataclasses import fields
from types import SimpleNamespace

import pytest

from orchestrator.agent.rpc.free_ports import Holder
from orchestrator.cli.verbs import VERBS
from orchestrator.config.schema import keys
from orchestrator.core import notifications
from orchestrator.core.model import results, stack, status
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.report import Report, State
from orchestrator.ops.export import ExportResult
from orchestrator.ops.forward import Forwarded
from orchestrator.ops.hosts import Gpu
from tests.docs.pages import sections
from tests.support.jobs import job
from tests.support.sshd import free_port
from tests.support.wait import until

SECTIONS = sections("docs/json.md")
# These are printed as they are, so they need no run. The other sections are compared with output.
PRINTED_CLASSES = {
    "A process": status.SlurmProcessStatus,
    "A trial": status.TrialStatus,
    "The goal": status.GoalStatus,
    "A failure": status.Failure,
    "The head's TensorBoard": status.Board,
    "A deployer": Deployer,
    "An event": Event,
    "A row": results.MeanRow,
    "A metric": results.MeanMetric,
    "The stacks of a process": stack.ProcessStacks,
    "A program": stack.Program,
    "A frame": stack.Frame,
    "forward": Forwarded,
    "A card": Gpu,
    "A listener": Holder,
    "export": ExportResult,
}


def documented(title):
    first_column = " ".join(re.findall(r"(?m)^\| (.*?) \|", SECTIONS[title]))
    return set(re.findall(r"`(\w+)`", first_column))


def field_names(kind):
    return {field.name for field in fields(kind)}


def test_every_verb_has_a_section_or_prints_a_status():
    titles = {title for title in SECTIONS if title.islower()}
    assert set(VERBS) - titles == {"deploy", "resume", "restart", "wait"}


@pytest.mark.parametrize("title", PRINTED_CLASSES)
def test_a_section_has_the_fields_of_its_class(title):
    assert documented(title) == field_names(PRINTED_CLASSES[title])


def test_the_stored_job_and_the_kinds_of_event():
    stored = field_names(Job) | field_names(Role)
    assert documented("The stored job") == stored - {*keys.JOB.keys, *keys.ROLE.keys}
    assert [kind for kind in EventKind if f"`{kind.value}`" not in SECTIONS["An event"]] == []


def test_a_notification(monkeypatch):
    monkeypatch.setattr(notifications, "_describe_best", lambda *_: "t0")
    plan = SimpleNamespace(run="run", job=Job("job", [], matrix={"lr": ["1"]}))
    failed = notifications.EndedProcess(Report("t0/w-0", 0, State.FAILED, exit_code=1), "gpu1", 0)
    sent = notifications.render(plan, notifications.ended(plan, [failed], 1), []).stdin
    assert documented("A notification") == set(json.loads(sent))


@pytest.mark.slow
def test_tensorboard(local_desk):
    local_desk.inventory(job("true", workers=1))
    local_desk.orch("deploy", "--follow")
    viewer = local_desk.spawn("tensorboard", "--json")
    assert documented("tensorboard") == set(json.loads(viewer.stdout.readline()))
    viewer.terminate()
    viewer.wait()


def test_the_other_sections_have_the_fields_of_real_output(local_desk):
    desk = local_desk
    desk.inventory(job("echo loss=1; sleep 600", workers=1))
    printed = {"status": desk.json("deploy")}
    until(lambda: desk.orch("logs").stdout)
    for line in [
        "show --diff",
        "logs",
        "results",
        "stack",
        "attach",
        "pull",
        "runs",
        "hosts",
        "doctor",
        "exec -n -- true",
        f"free-ports {free_port()} -n",
        "init",
        "kill",
        "clean -y",
    ]:
        printed[line.split()[0]] = desk.json(*line.split())
    printed |= {
        "A host of a run": printed["show"]["hosts"][0],
        "A killed run": printed["kill"]["runs"][0],
        "The files of a host": printed["pull"]["hosts"]["gpu1"],
        "A listed run": printed["runs"]["runs"][0],
        "A run's folder": printed["clean"]["deleted"][0],
        "A host": printed["hosts"]["hosts"][0],
        "A finding": printed["doctor"]["findings"][0],
        "A host's output": desk.json("exec", "--", "true")["hosts"][0],
    }
    tested_above = {*PRINTED_CLASSES, "JSON", "The stored job", "A notification", "tensorboard"}
    remaining = {title: documented(title) for title in SECTIONS.keys() - tested_above}
    assert remaining == {title: set(value) for title, value in printed.items()}
