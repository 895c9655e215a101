import os
import uuid
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support.wait import until

PROVE = 'printf %s "$TOKEN" | sha256sum'


@pytest.fixture
def core():
    """The part of the secret that no quoting would change."""
    return uuid.uuid4().hex


def files_with(desk, text):
    paths = (Path(folder, name) for folder, _, names in os.walk(desk.folder) for name in names)
    return [path for path in paths if path.is_file() and text.encode() in path.read_bytes()]


def test_a_secret_reaches_its_processes_and_nothing_else(lab, core):
    desk = lab()
    secret = f"{core} '\"$(x)\né"
    proof = sha256(secret.encode()).hexdigest()
    job = {
        "secrets": ["TOKEN"],
        "install": f"{PROVE} > ~/install-proof",
        "command": f"{PROVE}; echo ${{UNLISTED-unlisted}}; sleep 600",
        "tensorboard": False,
        "roles": {"worker": {"count": 2, "ready": {"log": "unlisted"}}},
    }
    desk.inventory(job)
    seen = []

    def orch(*args):
        done = desk.orch(*args, "-v", env={"TOKEN": secret, "UNLISTED": core})
        seen.append(done.stdout + done.stderr)
        return done.stdout

    def search():
        seen.append(desk.run("ps", "-eww", "-o", "args").stdout)
        for host in desk.hosts.values():
            seen.append(host.run("ps -eww -o args; ps axeww", user="other").stdout)
            seen.append(
                host.root("find /dev/shm /run -xdev -type f -size -1024k | xargs cat").stdout
            )
        assert not [text for text in seen if core in text]
        assert not files_with(desk, core)

    orch("deploy", "--dry-run")
    orch("deploy", "--dry-run", "--json")
    orch("export", "--to", str(desk.folder / "exported"))
    orch("deploy")
    orch("status", "--json")
    assert orch("logs").count(proof) == 2
    assert files_with(desk, proof)
    assert proof in (desk.hosts["gpu2"].home / "install-proof").read_text()
    search()

    orch("kill")
    assert "TOKEN" in desk.orch("resume", check=2).stderr  # the hosts no longer have it
    orch("resume")
    assert orch("logs").count(proof) == 4
    search()

    orch("kill")
    until(lambda: not any(host.processes() for host in desk.hosts.values()))
    search()


def test_a_local_host_gets_only_the_secrets_that_are_named(local_desk, core):
    job = {"command": 'echo "${TOKEN:+named} ${UNLISTED-unlisted}"', "tensorboard": False}
    local_desk.inventory(job)
    assert "TOKEN" in local_desk.orch("deploy", "--secret", "TOKEN", check=2).stderr
    env = {"TOKEN": core, "UNLISTED": core}
    assert "named unlisted" in local_desk.orch("deploy", "--secret", "TOKEN", "-f", env=env).stdout
    assert not files_with(local_desk, core)
