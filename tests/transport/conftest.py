import contextlib

import pytest

from tests.transport.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with contextlib.ExitStack() as cleanup:
        rig = Rig(tmp_path, cleanup)
        monkeypatch.setenv("PATH", rig.client.path)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        yield rig


@pytest.fixture(params=["fabric", "openssh"])
def transport(request):
    return request.param
