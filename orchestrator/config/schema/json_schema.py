"""Describe hosts.yaml as a JSON Schema, for editors."""

from typing import Any

from orchestrator.config.schema.keys import INVENTORY


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hosts.yaml",
        **INVENTORY.schema(),
    }
