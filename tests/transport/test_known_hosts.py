import subprocess

import pytest

from tests.transport.rig import User, carrier, logins


def test_one_question_for_all_unknown_hosts(rig, monkeypatch):
    monkeypatch.setattr("orchestrator.transport.prompter._TIMEOUT", 20)
    servers = [rig.server() for _ in range(4)]
    hosts = [
        rig.host(f"gpu{n}", server, kind, known=False, HashKnownHosts="yes")
        for n, (server, kind) in enumerate(zip(servers, ["fabric", "openssh"] * 2, strict=True))
    ]
    rig.client.known_hosts.write_text("# no final newline")
    user = User(True)
    assert rig.reaches(*hosts, user=user)
    (question,) = user.questions
    for server in servers:
        listing = subprocess.check_output(["ssh-keygen", "-lf", server.host_key], text=True)
        assert f"[127.0.0.1]:{server.port}  ED25519 {listing.split()[1]}\n" in question
    assert rig.client.known_hosts.read_text().startswith("# no final newline\n|1|")
    assert rig.client.run("gpu0", "true").returncode == 0
    assert rig.reaches(*hosts)


@pytest.mark.parametrize("strictness, answers", [("ask", None), ("ask", [False]), ("yes", [])])
def test_unknown_key_is_refused(rig, transport, strictness, answers):
    server = rig.server()
    host = rig.host("box", server, transport, known=False, StrictHostKeyChecking=strictness)
    error = rig.refusal(host, user=None if answers is None else User(*answers))
    assert "is not in known_hosts" in error.message
    assert "`ssh box`" in error.hint
    assert rig.client.known_hosts.read_text() == ""
    assert logins(server) == 0


@pytest.mark.parametrize("strictness", ["accept-new", "no"])
def test_new_key_is_recorded_unasked(rig, strictness):
    server = rig.server()
    options = {"StrictHostKeyChecking": strictness, "HostKeyAlias": "Pet"}
    assert rig.reaches(rig.host("box", server, known=False, **options))
    assert rig.client.known_hosts.read_text() == f"pet {server.public_key}\n"


def test_changed_key_is_never_asked_about(rig):
    server = rig.server()
    host = rig.host("box", server, known=False, StrictHostKeyChecking="accept-new")
    rig.client.known_hosts.write_text(f"[127.0.0.1]:{server.port} {rig.client.public_key}\n")
    error = rig.refusal(host, user=User())
    assert f"has changed from the one in {rig.client.known_hosts}:1" in error.message
    assert logins(server) == 0


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("junk\n\xff x y\n|1|bad a b\n\n  other,{name}\t{key} comment\r\n", "fabric"),
        ("[127.0.0.?]:* {key}\n", "fabric"),
        ("{name} {other}\n{name} {key}\n", "fabric"),
        ("127.0.0.1 {key}\n", "openssh"),
        ("#{name} {key}\n", None),
        ("[127.*,!{name} {key}\n", None),
        ("{name} {key}\n@revoked * {key}\n", None),
        ("@cert-authority {name} {key}\n", None),
        ("{name} ssh-rsa {blob}\n", None),
    ],
)
def test_known_hosts_is_read_as_ssh_reads_it(rig, lines, expected):
    server = rig.server()
    host = rig.host("box", server, UpdateHostKeys="no")
    text = lines.format(
        name=f"[127.0.0.1]:{server.port}",
        key=server.public_key,
        blob=server.public_key.split()[1],
        other=rig.client.public_key,
    )
    rig.client.known_hosts.write_text(text, "latin-1")
    assert (rig.client.run("box", "true").returncode == 0) == bool(expected)
    if expected:
        assert carrier(rig.pipe(host)) == expected
    else:
        assert "host key" in rig.refusal(host).message.lower()


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_the_listed_kind_of_key_is_preferred(rig, kind):
    path, public = rig.key("second", kind)
    server = rig.server(f"HostKey {path}")
    server.public_key = public
    assert carrier(rig.pipe(rig.host("box", server))) == "fabric"


def test_known_hosts_with_a_space_in_its_path(rig):
    host = rig.host("box", UserKnownHostsFile=f'"{rig.folder}/my hosts"')
    rig.client.known_hosts.rename(rig.folder / "my hosts")
    assert rig.reaches(host)


def test_host_certificate(rig):
    authority, trusted = rig.key("authority")
    key, _ = rig.key("certified")
    sign = ["ssh-keygen", "-qhs", authority, "-I", "box", "-n", "127.0.0.1", f"{key}.pub"]
    subprocess.run(sign, check=True)
    host = rig.host("box", rig.server(f"HostKey {key}", f"HostCertificate {key}-cert.pub"))
    rig.client.known_hosts.write_text(f"@cert-authority * {trusted}\n")
    assert rig.reaches(host)


def test_a_last_line_with_no_newline_stays_whole(rig, transport):
    old = rig.host("old", transport=transport)
    rig.client.known_hosts.write_text(rig.client.known_hosts.read_text().rstrip())
    new = rig.host("new", transport=transport, known=False)
    assert rig.reaches(new, user=User(True))
    assert rig.reaches(old, new)
