import re

from tests.records.test_format1 import restore
from tests.support.jobs import job


def test_it_tells_what_was_run_and_what_happened(local_desk):
    desk = local_desk
    desk.gpus.install(1)
    command = "echo '[/x] diverged'; exit $((ORCH_RESTARTS == 0))"
    desk.inventory(job(command, roles={"worker": {"restarts": 1}}))
    desk.write("model.py", "old\n")
    desk.write("data.bin", "\0old")
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
        desk.run("git", *words)
    desk.write("model.py", "new\r\n")
    desk.write("data.bin", "\0new")
    desk.orch("deploy", "--follow", "--timeout", "1h")

    shown = desk.orch("show").stdout
    commit = desk.run("git", "rev-parse", "HEAD").stdout.strip()
    for text in (
        f"Folder    {desk.project}",
        "--timeout",
        f"{commit}, with changes",
        "restarts: 1",
    ):
        assert text in shown
    assert "tensorboard: false" in shown and "packs_ranks" not in shown and "null" not in shown
    assert re.search(r"GPUS +PROCESSES\n\S+ +0 +w-0\n", shown)
    assert re.search(
        r"(?s)deployed.* started .* failed +w-0 +\S+ +exit code 1: \[/x\] diverged"
        r".*retry 1 of 1 follows at once.* started again .* succeeded .* run ended",
        shown,
    )
    diff = desk.orch("show", "--diff")
    assert "-old\n+new" in diff.stdout and "lacks the changes to data.bin" in diff.stderr


def test_a_run_of_the_first_release_shows_what_its_records_tell(desk):
    restore(desk)
    shown = desk.json("show", "plain")
    events = {(e["subject"], e["kind"]): (e["host"], e["cause"]) for e in shown["timeline"]}
    assert events["w-1", "process_failed"] == ("gpu2", "exit code 3")
    assert {("ps-0", "process_stopped"), ("w-0", "process_started")} < set(events)
    assert [host["processes"] for host in shown["hosts"]] == [["ps-0", "w-0"], ["w-1"]]
