import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from orchestrator.config.schema.json_schema import json_schema
from orchestrator.config.schema.keys import HOST, JOB

DOCS = Path(__file__).parents[3] / "docs"
REFERENCE = (DOCS / "hosts-yaml.md").read_text()
EXAMPLES = re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)


def test_the_published_schema_is_current():
    Draft7Validator.check_schema(json_schema())
    published = json.loads((DOCS / "hosts.schema.json").read_text())
    assert published == json_schema(), "python -m orchestrator.config.schema writes it again"


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_pass_both_the_schema_and_the_loader(project, example):
    document = yaml.safe_load(example)
    Draft7Validator(json_schema()).validate(document)
    flags = {} if "job" in document else {"command": ["x"]}
    assert project.load(example, None if "hosts" in document else "a,b", **flags).hosts


@pytest.mark.parametrize(
    "content",
    [
        "host: [a]",
        "hosts: {a: {gpus: 0}}",
        "job: {mode: screen}",
        "job: {env: {CUDA_VISIBLE_DEVICES: '0'}}",
        "job: {roles: {tb: {}}}",
        "job: {roles: {a: {gpus: 1.5}}}",
        "job: {roles: {a: {port: 70000}}}",
    ],
)
def test_the_schema_finds_mistakes(content):
    assert not Draft7Validator(json_schema()).is_valid(yaml.safe_load(content))


def test_the_reference_has_every_key():
    role = JOB.keys["roles"].shape.value
    assert [key for key in (*HOST.keys, *JOB.keys, *role.keys) if f"`{key}`" not in REFERENCE] == []
