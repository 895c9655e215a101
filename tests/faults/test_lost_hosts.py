"""A host, or the head, is cut off and given up at a random moment, and then comes back."""

import time
from contextlib import contextmanager

import pytest

from tests.faults.case import PATIENCE, Case
from tests.support.wait import until


@contextmanager
def host_given_up(case):
    desk = case.desk
    case.victim.cut()
    desk.ssh.config.write_text("Host *\n  ConnectTimeout 5\n" + desk.ssh.config.read_text())
    words = ["resume", "--without", case.victim.name]
    if case.is_group:  # It needs two hosts, and the third is not yet in the run.
        words += ["--hosts", ",".join(name for name in desk.hosts if name != case.victim.name)]
    if case.is_interrupted:
        first_try = desk.spawn(*words)
        time.sleep(case.rng.uniform(0.5, 2.5))
        first_try.kill()

    def has_given_up():
        done = desk.orch(*words, check=None, timeout=PATIENCE)
        assert "Traceback" not in done.stderr and "Add -v" not in done.stderr, done.stderr
        print(done.stderr)  # A case that times out shows why.
        # The first try may have been committed, and a sweep may have been quicker than the cut.
        return not done.returncode or "still going" in done.stderr or "has finished" in done.stderr

    until(has_given_up, PATIENCE)
    yield
    case.victim.mend()
    if case.moment == "run":
        case.command.kill()  # It follows the logs of the host, and may do so for ever.
    desk.orch("status", timeout=PATIENCE)
    until(lambda: not [p for p in case.victim.processes() if p in case._ours()], PATIENCE)


class LostHostCase(Case):
    """What the lost host ran may overlap with what replaced it, so only the rest is checked."""

    def __init__(self, desk, moment, victim, seed):
        super().__init__(desk, moment, [host_given_up], seed)
        self.victim = desk.hosts[victim]
        self.is_interrupted = seed % 2 == 1

    def _lines(self, kind):
        """What was saved on the lost host is lost with it. The other hosts' files must follow."""
        for path in (self.victim.folder / "var-tmp").glob("saved-*"):
            path.unlink()
        return super()._lines(kind)

    def _ledger(self):
        ledger = super()._ledger()
        for attempts in ledger.values():
            for key in [key for key in attempts if key[1] == self.victim.name]:
                del attempts[key]
        return {process: attempts for process, attempts in ledger.items() if attempts}


SHORT = [("sweep", "gpu1", 1)]
LONG = [
    (moment, victim, seed)
    for seed in range(2, 6)
    for victim in ("gpu1", "gpu2")
    for moment in ("run", "restart", "sweep")
]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("moment", "victim", "seed"),
    [*SHORT, *(pytest.param(*case, marks=pytest.mark.soak) for case in LONG)],
)
def test_the_run_succeeds_without_the_host_and_nothing_is_left_there(lab, moment, victim, seed):
    LostHostCase(lab(3, home_mb=20), moment, victim, seed).play()
