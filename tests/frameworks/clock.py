from tests.support.faketime import libfaketime


def skew_clock(host, seconds):
    """Shift the wall clock of all that the product starts on a lab host, with libfaketime."""
    library = libfaketime()
    python = host.bin / "skewed-python"
    python.write_text(
        f'#!/bin/sh\nexport LD_PRELOAD={library} FAKETIME={seconds:+}\nexec python3 "$@"\n'
    )
    python.chmod(0o755)
    host.settings["python"] = python.name
    host.desk.inventory()
