import pytest
import yaml

from orchestrator.client.desk import Desk
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from orchestrator.ops.export import export


@pytest.fixture
def exported(tmp_path):
    """Exports a job in this process, and returns each file's text."""

    def exported(job, hosts=None, format="sh"):
        document = {"hosts": hosts or {"here": {"local": True}}, "job": {"command": "true", **job}}
        (tmp_path / "hosts.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
        with Desk(tmp_path) as desk:
            done = export(desk, load_request(None, None, JobFlags(), tmp_path, None), format)
        return {name: (tmp_path / "export" / name).read_bytes().decode() for name in done.files}

    return exported
