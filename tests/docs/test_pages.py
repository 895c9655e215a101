"""The YAML, commands and links on every page are valid."""

import re
import shlex
from types import SimpleNamespace

import pytest
import yaml

from orchestrator.cli.job_flags import request_of
from orchestrator.cli.parse import parse
from orchestrator.cli.verbs import JOB, VERBS
from orchestrator.client.desk import Reporter
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from tests.docs.pages import PAGES, anchors, blocks, commands, prose
from tests.support.pythons import CHECKOUT


def on_every_page(find, *kinds):
    found = [(page, text) for page in PAGES for text in dict.fromkeys(find(page, *kinds))]
    assert found
    cases = [pytest.param(text, id=f"{page}: {text[:40]}") for page, text in found]
    return pytest.mark.parametrize("text", cases)


@on_every_page(blocks, "yaml")
def test_yaml_loads(text, tmp_path):
    """A block is a hosts.yaml or a job file. What it leaves out is given by flags."""
    keys = yaml.safe_load(text)
    is_inventory = "hosts" in keys
    (tmp_path / "hosts.yaml").write_text(text if is_inventory else "hosts: [gpu1, gpu2]")
    (tmp_path / "job.yaml").write_text(text)
    command = [] if "command:" in text else ["true"]
    flags = JobFlags(None if is_inventory else "job.yaml", command)
    assert load_request(None, None, flags, tmp_path, None).job.roles


@on_every_page(commands, "inv", "orch")
def test_commands_parse_and_their_jobs_load(text):
    _, name, *words = shlex.split(text, comments=True)
    options = parse(VERBS[name], words)
    if set(JOB) <= set(VERBS[name].flags) and (options.command or options.text("job")):
        desk = SimpleNamespace(
            reporter=Reporter(), start=CHECKOUT, inventory_path=None, prompts=None
        )
        assert request_of(desk, options).job.roles


@on_every_page(commands, "make")
def test_make_has_the_target(text):
    makefile = (CHECKOUT / "Makefile").read_text().replace("\\\n", "")
    targets = " ".join(re.findall(r"(?m)^(?:\.PHONY:|VERBS :=)(.*)", makefile)).split()
    assert text.split()[1] in targets


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = ((CHECKOUT / page).parent / path if path else CHECKOUT / page).resolve()
        assert target.exists(), path
        assert not anchor or anchor in anchors(str(target.relative_to(CHECKOUT.resolve())))


def test_the_readme_lists_every_page():
    assert [p for p in PAGES if p.startswith("docs/") and f"]({p})" not in PAGES["README.md"]] == []


def test_every_test_that_holds_a_promise_exists():
    page = (CHECKOUT / "docs/reliability.md").read_text()
    named = re.findall(r"`([\w/]+(?:/|\.py))(?:::(\w+))?`", page)
    assert len(named) > 20
    for path, test in named:
        assert (CHECKOUT / "tests" / path).exists(), path
        assert not test or f"def {test}(" in (CHECKOUT / "tests" / path).read_text(), test
