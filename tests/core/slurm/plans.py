"""Plans for a login node, made from hosts.yaml with no cluster."""

from dataclasses import replace

import yaml

from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.slurm import options as slurm_options


def request_of(folder, job, **host):
    document = {"hosts": {"login": {"slurm": {}, **host}}, "job": {"command": "true", **job}}
    (folder / "hosts.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return load_request(str(folder / "hosts.yaml"), None, JobFlags(), folder, None)


def plan_of(folder, job, slurm=None, has_gpus=False):
    request = request_of(folder, job, slurm=slurm or {})
    (host,) = request.hosts
    roles = [slurm_options.resolve_role(host.slurm, role, has_gpus) for role in request.job.roles]
    return Plan(
        "run", replace(request.job, roles=roles), [PlannedHost(host, "", "/h", "/h/root")], []
    )
