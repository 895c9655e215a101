"""Small jobs for a cluster."""

# Says `up`, and then runs until the test creates ~/go.
PATIENT = "echo up; until [ -e ~/go ]; do sleep 0.1; done"


def job(roles=None, **keys):
    roles = {name: {"gpus": 0, **role} for name, role in (roles or {"worker": {}}).items()}
    return {"name": "j", "command": PATIENT, "tensorboard": False, "roles": roles, **keys}
