"""What `packages` adds to a deploy once the hosts have the environment."""

from collections.abc import Iterator
from functools import partial

from benchmarks.common import Clock, Row, idle_job, lab
from tests.support.wheels import make_bare, write_wheel


def measure() -> Iterator[Row]:
    with lab(2) as desk:
        for host in desk.hosts.values():
            write_wheel(host.home / "wheels", "tiny", "1")
            make_bare(host, "~/wheels")
        desk.write("requirements.txt", "tiny\n")
        desk.inventory({**idle_job(2), "tensorboard": False})
        flags = {"with": ["--packages", "requirements.txt"], "without": []}
        desk.orch("deploy", *flags["with"], timeout=300)
        clock = Clock()
        for _ in range(5):
            for name, words in flags.items():
                desk.orch("kill")
                clock.time(name, partial(desk.orch, "deploy", *words))
    measured = f"{clock['with']:.2f} s; without {clock['without']:.2f} s"
    more = clock["with"] - clock["without"]
    yield Row("`deploy` with unchanged `packages`, 2 hosts", measured, more, " s more")
