import json

import jsonschema
import yaml

from orchestrator.ops.init import init


def test_writes_a_project_that_deploys_and_that_an_editor_can_check(desk):
    project = desk.folder / "null: #1"
    project.mkdir()
    desk.orch("init", "--hosts", "gpu[1-2]", "--", "echo", "{process}", "a: 'b' $c", cwd=project)
    text = (project / "hosts.yaml").read_text()
    schema = project / text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(yaml.safe_load(text), json.loads(schema.read_text()))
    assert "w-0 a: 'b' $c" in desk.inv("deploy", "--follow", cwd=project).stdout
    assert desk.status(cwd=project)["name"] == project.name


def test_overwrites_nothing_of_the_users(local_desk):
    desk = local_desk
    desk.write("tasks.py", "mine = 1\n")
    assert "cannot be a host" in desk.orch("init", "--hosts", "a/b", check=2).stderr
    desk.orch("init", "-n")
    assert [path.name for path in desk.project.iterdir()] == ["tasks.py"]
    assert "from orchestrator.tasks import *" in desk.orch("init").stderr
    assert desk.json("deploy", "-n")["processes"][0]["host"] == "here"
    desk.write("hosts.yaml", "hosts: [mine]\n")
    assert desk.json("init")["kept"] == ["hosts.yaml", "tasks.py"]
    desk.orch("init", "--hosts", "gpu1", check=2)
    assert (desk.project / "hosts.yaml").read_text() == "hosts: [mine]\n"
    assert (desk.project / "tasks.py").read_text() == "mine = 1\n"


def test_names_the_most_exact_list_of_packages(tmp_path):
    def named_after_adding(name, text=""):
        (tmp_path / name).write_text(text)
        (tmp_path / "hosts.yaml").unlink(missing_ok=True)
        init(tmp_path, None, [], dry=False)
        return yaml.safe_load((tmp_path / "hosts.yaml").read_text())["job"].get("packages")

    assert named_after_adding("pyproject.toml", "[tool.ruff]\n") is None
    assert named_after_adding("pyproject.toml", "[project]\n") == "pyproject.toml"
    assert named_after_adding("requirements.txt") == "requirements.txt"
    assert named_after_adding("uv.lock") == "uv.lock"
