"""A fault comes as one run ends and another, deployed `--after` it, fetches its files."""

import time

import pytest

from tests.faults import faults
from tests.faults.case import ENDED, OUTPUTS, PATIENCE, Case
from tests.support.wait import until

TRAIN = f"""
until [ -e /var/tmp/finish ]; do sleep 0.05; done
head -c {OUTPUTS}k /dev/zero | split -b 1k -a 3 - {{logdir}}/{{host}}-
"""
EVALUATE = "cat {after}/logdir/gpu* | wc -c >> /var/tmp/seen"
# A damaged record of the earlier run is reported, not mended. The rest need another kind of case.
FAULTS = (
    *(faults.head_supervisor_killed, faults.supervisor_killed, faults.transfer_killed),
    *(faults.tmux_killed, faults.host_cut_off, faults.host_rebooted),
    *(faults.disk_filled, faults.tmp_emptied),
)


class AfterCase(Case):
    def __init__(self, desk, fault, seed):
        super().__init__(desk, "after", [fault], seed)
        self.waits_for_transfer = seed % 2 == 0

    def play(self):
        self._furnish()
        try:
            self._begin()
            with self.faults[0](self):
                self._live_with_it()
            self._bring_to_success("train")
            self._bring_to_success("evaluate")
            for host in self.desk.hosts.values():
                seen = (host.folder / "var-tmp/seen").read_text().split()
                assert set(seen) == {str(2 * OUTPUTS * 1024)}, "it started without all the files"
            self.desk.orch("kill", "--all", "--grace", "2", timeout=PATIENCE)
            until(lambda: not self._ours(), PATIENCE)
            self._check_bystanders()
        finally:
            self._end_bystanders()

    def _begin(self):
        desk = self.desk
        hosts = desk.hosts.values()
        for name, command, words in [
            ("train", TRAIN, []),
            ("evaluate", EVALUATE, ["--after", "train"]),
        ]:
            job = {"name": name, "tensorboard": False, "grace": 2, "command": command}
            desk.inventory(job)
            desk.orch("deploy", "--workers", "2", *words, timeout=PATIENCE)
        for host in hosts:
            (host.folder / "var-tmp/finish").touch()
        if self.waits_for_transfer:
            ledgers = ".orchestrator/runs/evaluate-*/hosts/*/carry"
            until(lambda: any(next(host.home.glob(ledgers), None) for host in hosts), PATIENCE)
        time.sleep(self.rng.uniform(0, 0.5))

    def _bring_to_success(self, name):
        for _ in range(4):
            status = self.desk.json("status", name, timeout=PATIENCE)
            if status["state"] == "succeeded":
                return
            assert status["state"] != "failed" or faults.disk_filled in self.faults, status
            if status["state"] in ENDED or any("resume" in note for note in status["notes"]):
                self.desk.orch("resume", name, check=None, timeout=PATIENCE)
            self.desk.orch("wait", name, check=None, timeout=PATIENCE)
        raise AssertionError(f"the run does not finish: {status}")


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_the_later_run_starts_only_with_all_the_files_of_the_earlier(lab, fault, seed):
    AfterCase(lab(2, home_mb=20), fault, seed).play()
