from orchestrator.agent.packages import settings

PIPS = "http://localhost/pip"
UVS = "http://localhost/uv"


def test_pips_variables_win_over_its_file_and_a_missing_wheelhouse_is_passed_over(tmp_path):
    links = f"\n  {tmp_path}\n  {tmp_path}/missing"
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {UVS}\n[install]\nfind_links ={links}"
    )
    environ = {"PIP_CONFIG_FILE": f"{tmp_path}/pip.conf", "PIP_INDEX_URL": PIPS}
    found = settings.read(environ, project_names_index=False)
    assert (found.variables["UV_INDEX_URL"], found.wheelhouses) == (PIPS, [str(tmp_path)])
    assert "UV_INDEX_URL" not in settings.read(environ, project_names_index=True).variables


def test_an_index_that_uv_is_given_wins_over_pips(tmp_path):
    environ = {"PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": PIPS, "PIP_NO_INDEX": "1"}
    assert settings.read(environ, False).flags == ["--no-index"]
    found = settings.read({**environ, "UV_DEFAULT_INDEX": UVS}, False)
    assert (found.flags, found.indexes) == ([], [UVS])
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{UVS}"\n')
    found = settings.read({**environ, "UV_CONFIG_FILE": f"{tmp_path}/uv.toml"}, False)
    assert (found.flags, found.indexes) == ([], [])
    assert "UV_INDEX_URL" not in found.variables
