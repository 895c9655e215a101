import pytest
from platformdirs import user_config_path

from orchestrator.config.inventory import load_inventory
from orchestrator.config.project import project_folder


def names(hosts):
    return [host.name for host in hosts]


def test_lookup_order(project):
    below = project.folder / "src"
    below.mkdir()
    config = user_config_path("orchestrator", ensure_exists=True)
    (config / "hosts.yaml").write_text("hosts: [mine]")
    assert names(load_inventory(None, below).hosts) == ["mine"]
    project.write("hosts: [near]")
    assert names(load_inventory(None, below).hosts) == ["near"]
    project.write("hosts: [named]", "src/other.yaml")
    assert names(load_inventory("other.yaml", below).hosts) == ["named"]
    assert "Cannot read gone.yaml" in project.refusal(load_inventory, "gone.yaml", below)


def test_a_file_in_a_folder_that_anyone_can_write_is_not_picked_up(project):
    project.write("hosts: [planted]")
    project.folder.chmod(0o1777)
    (project.folder / "mine").mkdir()
    assert load_inventory(None, project.folder / "mine").hosts == []


@pytest.mark.parametrize("marker", ["hosts.yaml", "tasks.py", ".git"])
def test_the_project_is_the_nearest_marked_folder_but_not_home(project, marker):
    start = project.folder / "src"
    start.mkdir()
    (project.folder.parent / marker).touch()
    assert project_folder(start) == start
    (project.folder / marker).touch()
    assert project_folder(start) == project.folder
