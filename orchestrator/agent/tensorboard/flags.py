"""The flags with which TensorBoard is started, on the head and on the desk alike."""

from typing import List


def flag_file_text(secret_path: str) -> str:
    """Return the flag that goes in a file, since `ps` would show the secret to every user."""
    return f"--path_prefix=/{secret_path}\n"


def server_flags(flag_file: str, logdir: str, port: int, reload_seconds: int) -> List[str]:
    return [
        f"--flagfile={flag_file}",
        f"--logdir={logdir}",
        "--host=127.0.0.1",
        f"--port={port}",
        "--load_fast=false",  # The fast loader opens a second port, which has no secret path.
        "--reload_multifile=true",
        f"--reload_interval={reload_seconds}",
    ]
