"""Write docs/hosts.schema.json again."""

import json
from pathlib import Path

from orchestrator.config.schema.json_schema import json_schema

Path("docs/hosts.schema.json").write_text(json.dumps(json_schema(), indent=1) + "\n")
