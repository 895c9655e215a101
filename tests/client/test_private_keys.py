"""Private keys stay on the desk."""

import json
import subprocess

import pytest

from orchestrator.client.private_keys import is_key
from orchestrator.client.snapshot import Snapshot
from orchestrator.core.model.job import Sync
from tests.client.test_project_files import commit
from tests.support.jobs import folder_of, job, tree

BODY = "QUJD" * 16


def pem(label, headers=""):
    return f"-----BEGIN {label}-----\n{headers}{BODY}\n-----END {label}-----\n"


KEY = pem("PRIVATE KEY")
KEYS = {
    "deploy": pem("OPENSSH PRIVATE KEY"),
    "saved on windows.txt": "\ufeff" + pem("EC PRIVATE KEY").replace("\n", "\r\n"),
    "both.crt": pem("CERTIFICATE") + pem("RSA PRIVATE KEY", "Proc-Type: 4,ENCRYPTED\n\n"),
    "signing.asc": pem("PGP PRIVATE KEY BLOCK", "\n"),
    "putty": "PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: none\r\n",
    "gcp.json": json.dumps({"type": "service_account", "private_key": KEY}, indent=2),
    "keys/id_ed25519": "x",
    "client.P12": "x",
    "tls.key": "x",
}
OTHERS = {
    "id_rsa.pub": f"ssh-rsa {BODY}",
    "ca.pem": pem("CERTIFICATE"),
    "public.key": pem("PUBLIC KEY"),
    "scan.py": 'HEADER = "-----BEGIN RSA PRIVATE KEY-----"\n',
    "test_tls.py": f'KEY = """\n{KEY}"""\n',
    "notes.txt": "It looks like this:\n-----BEGIN PRIVATE KEY-----\n...\n",
    "schema.json": json.dumps({"private_key": "PRIVATE KEY goes here"}),
    "id_rsa_tools.py": "x",
}


def test_keys_are_told_from_what_resembles_them():
    files = KEYS | OTHERS
    assert [name for name, text in files.items() if is_key(name, text.encode())] == list(KEYS)


@pytest.mark.parametrize(
    ("include", "sent"),
    [
        (["*", "**", "certs", "certs/", "certs/*", "*.json", "other/a.pem"], []),
        (["certs/gcp.json"], ["certs/gcp.json"]),
        (["a.pem"], ["certs/a.pem"]),
        (["certs/*.pem", "!b.pem"], ["certs/a.pem"]),
    ],
)
def test_only_a_pattern_that_names_a_key_sends_it(tmp_path, include, sent):
    (tmp_path / "certs").mkdir()
    for name in "a.pem", "b.pem", "gcp.json":
        (tmp_path / "certs" / name).write_text(KEYS.get(name, KEY))
    assert sorted(Snapshot(tmp_path, Sync(include=include)).paths) == sent


def test_no_key_reaches_a_host_in_the_copy_or_the_diff(local_desk):
    desk = local_desk
    desk.inventory(job("true", workers=1))
    for name, text in {"tracked": KEY, "blanked.pem": KEY, "train.py": "old\n"}.items():
        desk.write(name, text)
    commit(desk.project)
    changes = {"tracked": pem("EC PRIVATE KEY"), "blanked.pem": "gone\n", "train.py": "new\n"}
    for name, text in changes.items():
        desk.write(name, text)
    keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", desk.project / "deploy"]
    subprocess.run(keygen, check=True)
    result = desk.orch("deploy", "--follow", "--json")
    assert result.stderr.count("private keys are not sent to the hosts: deploy, tracked.") == 1
    host = desk.hosts["gpu1"]
    stored = tree(host.home / ".orchestrator/objects") | tree(folder_of(host, desk.status()))
    assert "code/deploy.pub" in stored
    assert b"+new" in stored["hosts/gpu1/git.diff"]
    assert not [path for path, data in stored.items() if b"PRIVATE KEY" in data]
