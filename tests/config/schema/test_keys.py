"""A plain key is copied into a dataclass by its name, which mypy cannot check. These tests do."""

from typing import Optional, get_args, get_origin, get_type_hints

import pytest

from orchestrator.config.schema.keys import HOST, JOB, ROLE, SYNC
from orchestrator.config.schema.shapes import ListOf, MapOf
from orchestrator.core.model.job import Host, Job, Role, Sync

PLAIN_KEYS = [
    pytest.param(model, name, key.shape, id=f"{model.__name__}.{name}")
    for model, record in [(Host, HOST), (Job, JOB), (Role, ROLE), (Sync, SYNC)]
    for name, key in record.keys.items()
    if key.plain
]


def fits(shape, annotation):
    """Tell whether a field with this annotation can hold what the shape reads."""
    members = get_args(annotation)
    if type(None) in members and len(members) == 2:
        return fits(shape, members[0])
    if isinstance(shape, ListOf):
        return get_origin(annotation) is list and fits(shape.item, members[0])
    if isinstance(shape, MapOf):
        if get_origin(annotation) is not dict:
            return False
        if shape.null_is_none and type(None) not in get_args(members[1]):
            return False
        return fits(shape.value, members[1])
    if shape.parse is str:
        return annotation is str
    return get_type_hints(shape.parse)["return"] == annotation


@pytest.mark.parametrize(("model", "name", "shape"), PLAIN_KEYS)
def test_a_plain_key_has_a_field_of_its_name_and_type(model, name, shape):
    assert fits(shape, get_type_hints(model)[name])


def test_a_field_of_another_type_does_not_fit():
    assert not fits(JOB.keys["grace"].shape, Optional[str])  # noqa: UP045
    assert not fits(JOB.keys["windows"].shape, list[int])
    assert not fits(JOB.keys["env"].shape, dict[str, str])
