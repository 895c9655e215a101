"""Deploying on the `cluster` fixture, where importing a framework can take long."""

import pytest

HEAVY = [pytest.mark.frameworks, pytest.mark.timeout(600)]
PATIENCE = 400
BOTH = ("--hosts", "gpu1,gpu2")


def follow(desk, *flags, check=0):
    """Deploy on both hosts, and return all that is printed until the run ends."""
    __tracebackhide__ = True
    done = desk.orch("deploy", *BOTH, "--follow", *flags, check=check, timeout=PATIENCE)
    return done.stdout + done.stderr


def hosts_and_states(desk):
    return {each["name"]: (each["host"], each["state"]) for each in desk.status()["processes"]}
