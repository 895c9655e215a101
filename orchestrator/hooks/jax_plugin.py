"""Two things that JAX needs on a cluster, and has no variable for.

This file goes to the hosts of a `jax` job, into the namespace package `jax_plugins`, whose
modules JAX initialises before it makes its backends. If that fails, JAX logs it and goes on.
"""

import faulthandler
import os
import sys
from importlib import import_module
from typing import Any

PATH = "jax/jax_plugins/orchestrator_cluster.py"  # This lies in the run's folder on a host.
_FAILED_WAITS = 5  # This is in seconds.


def initialize() -> None:
    _leave_soon_after_an_exception()
    if interface := os.environ.get("GLOO_SOCKET_IFNAME"):
        _run_gloo_on(interface.partition(",")[0])


def _leave_soon_after_an_exception() -> None:
    """At exit JAX waits five minutes for the others, while they wait for it in a collective."""
    state = import_module("jax._src.distributed").global_state
    shutdown = state.shutdown

    def shutdown_in_time() -> None:
        if hasattr(sys, "last_value") and state.client:
            sys.stdout.flush()
            # This watchdog exits 1. A thread of our own could not start this late.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(_FAILED_WAITS, exit=True, file=nowhere)
        shutdown()
        faulthandler.cancel_dump_traceback_later()

    state.shutdown = shutdown_in_time


def _run_gloo_on(interface: str) -> None:
    """Keep peers from dialling what the host's name resolves to, which may be 127.0.1.1."""
    library = import_module("jax._src.lib")
    # Older releases of JAX call this module xla_extension.
    extension: Any = getattr(library, "_jax", None) or library.xla_extension
    make = extension.make_gloo_tcp_collectives

    def make_on_interface(distributed_client: object, *place: str, **named: str) -> object:
        chosen = named if place or named else {"interface": interface}
        return make(distributed_client, *place, **chosen)

    extension.make_gloo_tcp_collectives = make_on_interface
