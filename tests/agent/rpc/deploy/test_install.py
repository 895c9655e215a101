"""`install`, and `sync.links`: what a host has before the first process starts."""

import pytest

from tests.support.wait import until

COUNTED = "echo ran >> ~/installs"


def write_job(desk, **keys):
    desk.inventory({"command": "true", "tensorboard": False, "mode": "nohup", **keys})


def deploy(desk, *flags, hosts="gpu1", check=0):
    done = desk.orch("deploy", "--follow", "--hosts", hosts, *flags, check=check)
    return done.stdout + done.stderr


def installs(host):
    return (host.home / "installs").read_text().split()


def test_it_runs_in_sight_and_again_only_when_its_inputs_change(desk):
    gpu1, gpu2 = desk.hosts.values()
    desk.write("requirements.txt", "one\n")
    write_job(
        desk,
        setup="export WHERE=installs",
        install="cat requirements.txt >> ~/$WHERE; mkdir -p x.egg-info; : > x.egg-info/PKG-INFO; "
        "echo Collected",
        install_inputs=["requirements*.txt"],
        env={"RUN_ID": "{run}"},
    )
    assert deploy(desk, hosts="gpu1,gpu2").count("Collected") == 2
    assert "Collected" in desk.orch("logs", "install").stdout

    desk.write("train.py", "# not an input\n")
    assert "Collected" not in deploy(desk)
    for text in ("two\n", "one\n"):
        desk.write("requirements.txt", text)
        deploy(desk)
    assert (installs(gpu1), installs(gpu2)) == (["one", "two", "one"], ["one"])


def test_a_failure_starts_nothing_leaves_nothing_and_is_not_remembered(desk):
    gpu1, gpu2 = desk.hosts.values()
    gpu1.write("wheel", "")
    install = f"{COUNTED}\nsetsid sleep 600 &\ncat ~/wheel\ntrue"
    write_job(desk, install=install, command="touch ~/started")
    output = deploy(desk, hosts="gpu1,gpu2", check=1)
    assert "gpu2: `install` failed with exit code 1" in output
    assert "wheel: No such file" in output
    until(lambda: not [each for each in desk.processes() if "sleep" in each.cmdline])
    for host in (gpu1, gpu2):
        until(lambda host=host: not list(host.home.glob(".orchestrator/runs/*")))
        assert not (host.home / "started").exists()

    gpu2.write("wheel", "")
    deploy(desk, hosts="gpu2")
    assert installs(gpu2) == ["ran", "ran"]


def test_hosts_that_share_a_home_take_turns_even_when_it_fails(local_desk):
    host = local_desk.hosts["gpu1"]
    install = f"mkdir ~/busy; {COUNTED}; sleep 0.3; rmdir ~/busy; test -e ~/mended"
    write_job(local_desk, install=install)
    assert "`install` failed" in deploy(local_desk, hosts="gpu1,gpu2", check=1)
    host.write("mended", "")
    assert "File exists" not in deploy(local_desk, hosts="gpu1,gpu2")
    assert len(installs(host)) == 4


def test_what_it_builds_in_the_copy_is_built_for_every_run(local_desk):
    write_job(local_desk, install="test -e kernel.so || echo built > kernel.so")
    deploy(local_desk, hosts="gpu1,gpu2")
    assert "built" in deploy(local_desk, "--", "cat", "kernel.so", hosts="gpu2")


@pytest.mark.parametrize(("project", "source", "times"), [(".", "src", 1), ("lib", "lib", 2)])
def test_an_editable_install_never_runs_older_code(desk, project, source, times):
    gpu1 = desk.hosts["gpu1"]
    # All that pip does for an editable project: a .pth file that names its folder.
    site = "site=$(python3 -m site --user-site); mkdir -p $site"
    desk.write("pip", f"{COUNTED}; {site}; echo $PWD/{source} > $site/editable.pth")
    gpu1.write(".bash_profile", "")  # a virtual environment would ignore the user's site
    write_job(desk, install=f"sh pip install -e {project}", command="python3 -m model")
    for version in ("older", "newer"):
        desk.write(f"{source}/model.py", f"print('{version} code')\n")
        assert f"{version} code" in deploy(desk)
    assert len(installs(gpu1)) == times


def test_links_lead_to_each_hosts_own_data_and_are_checked_first(desk):
    gpu1, gpu2 = desk.hosts.values()
    gpu1.write("sets/rows.csv", "rows of gpu1\n")
    desk.write("data/raw/rows.csv", "rows of the desk\n")
    write_job(desk, sync={"links": {"data/raw": "~/sets"}}, command="cat data/raw/rows.csv")
    refusal = deploy(desk, hosts="gpu1,gpu2", check=1)
    assert f"gpu2: {gpu2.home}/sets, which sync.links has for data/raw, does not exist" in refusal

    gpu2.write("sets/rows.csv", "rows of gpu2\n")
    output = deploy(desk, hosts="gpu1,gpu2")
    assert "rows of gpu1" in output and "rows of gpu2" in output
