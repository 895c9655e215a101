import os
import random
import sys
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.core.model.job import Host
from tests.support.wait import until
from tests.transport.rig import carrier, echoes, frozen, output


@pytest.fixture(params=["local", "fabric", "openssh"])
def host(request, rig, monkeypatch):
    """Its home is the rig's folder."""
    if request.param == "local":
        monkeypatch.setenv("HOME", str(rig.folder))
        return Host("box", local=True)
    return rig.host("box", rig.server(home=rig.folder), request.param)


def test_bytes_pass_both_ways_while_stderr_floods(rig, host):
    data = random.Random(0).randbytes(5_000_000)
    script = f"head -c 3000000 /dev/zero >&2; head -c {len(data)}; echo last words >&2"
    pipe = rig.pipe(host, ["sh", "-c", script])
    with ThreadPoolExecutor() as threads:
        threads.submit(pipe.send, data)
        assert output(pipe) == data
    assert pipe.errors().endswith("last words\n")
    assert len(pipe.errors()) < 10_000


def test_close_ends_stdin_and_spares_descendants(rig, host):
    daemon = "until [ -e go ]; do sleep 0.02; done; touch survived"
    script = f"setsid timeout 20 sh -c '{daemon}' <&- >&- 2>&- & cat; touch ended"
    pipe = rig.pipe(host, ["sh", "-c", script])
    assert echoes(pipe)
    pipe.close()
    pipe.close()
    until((rig.folder / "ended").exists)
    (rig.folder / "go").touch()
    until((rig.folder / "survived").exists)
    assert pipe.recv() == b""
    with pytest.raises(OSError):
        pipe.send(b"x")


def test_tilde_is_the_hosts_home(rig, host):
    (rig.folder / "my echo").symlink_to("/bin/echo")
    assert output(rig.pipe(host, ["~/my echo", "~/x", "a b"])) == b"~/x a b\n"


def test_close_wakes_both_directions_of_a_frozen_link(rig, transport):
    server = rig.server()
    pipe = rig.pipe(rig.host("box", server, transport))
    assert carrier(pipe) == transport
    assert echoes(pipe)
    with frozen(server.pids()), ThreadPoolExecutor() as threads:
        receiving = threads.submit(pipe.recv)
        sending = threads.submit(pipe.send, bytes(30_000_000))
        with pytest.raises(futures.TimeoutError):
            sending.result(0.3)
        pipe.close()
        assert receiving.result(5) == b""
        assert isinstance(sending.exception(5), OSError)


def test_local_command_gets_a_login_like_environment(rig, monkeypatch):
    monkeypatch.setenv("HOME", str(rig.folder))
    monkeypatch.setenv("DESK_TOKEN", "secret")
    monkeypatch.setenv("LC_PAPER", "C")
    code = "import os,sys;print(sys.executable,os.getcwd(),os.getsid(0),*os.environ,sep='\\n')"
    pipe = rig.pipe(Host("here", local=True), ["python3", "-c", code])
    python, folder, session, *names = output(pipe).decode().splitlines()
    assert (python, folder) == (sys.executable, str(rig.folder))
    assert int(session) != os.getsid(0)
    assert "LC_PAPER" in names
    assert "DESK_TOKEN" not in names


def test_missing_local_program_is_named(rig):
    error = rig.refusal(Host("here", local=True), argv=["/no/python"])
    assert error.message.startswith("here: ")
    assert "/no/python" in error.message
