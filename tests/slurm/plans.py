"""Plans for a login node, made from hosts.yaml with no cluster."""

import yaml

from orchestrator.config.flags import JobFlags
from orchestrator.config.request import load_request
from orchestrator.core import slurm_options
from orchestrator.core.plan import Plan, Site
from orchestrator.core.value import replace


def request_of(folder, job, **host):
    document = {"hosts": {"login": {"slurm": {}, **host}}, "job": {"command": "true", **job}}
    (folder / "hosts.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    return load_request(str(folder / "hosts.yaml"), None, JobFlags(), folder, None)


def plan_of(folder, job, slurm=None, has_gpus=False):
    request = request_of(folder, job, slurm=slurm or {})
    (host,) = request.hosts
    roles = [slurm_options.settled(host.slurm, role, has_gpus) for role in request.job.roles]
    return Plan("run", replace(request.job, roles=roles), [Site(host, "", "/h", "/h/root")], [])
