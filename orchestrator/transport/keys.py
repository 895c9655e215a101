"""Find the keys that ssh would offer to a host, in its order.

This happens before any connection is made. If ssh could use a key that Paramiko cannot, the host
goes to the ssh client at once, and the server sees no failed login.
"""

import functools
import os
import pwd
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from paramiko.pkey import PublicBlob, UnknownKeyType

from orchestrator.transport.failures import NeedsOpenssh
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import call_with_timeout

_PLAIN_KEY_TYPE = re.compile(r"ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+")
_UNREADABLE = (OSError, ValueError, UnsupportedAlgorithm, UnknownKeyType, paramiko.SSHException)
_AGENT_TIMEOUT = 5


@dataclass
class Keys:
    usable: list[tuple[str, paramiko.PKey]] = field(default_factory=list)  # Each has its label.
    skipped: list[str] = field(default_factory=list)  # Each says why ssh would skip a key too.


@contextmanager
def open_keys(route: Route, can_ask: bool) -> Iterator[Keys]:
    """Yield the route's keys. The agent's keys can sign until the block ends."""
    agent = _connect_to_agent(route)
    try:
        yield _choose_keys(route, list(agent.get_keys()) if agent else [], can_ask)
    finally:
        if agent:
            agent.close()


def _choose_keys(route: Route, in_agent: list[paramiko.AgentKey], can_ask: bool) -> Keys:
    paths = [_expand_path(path, route) for path in route.options.get("identityfile", [])]
    if any(os.path.exists(f"{path}-cert.pub") for path in paths):
        raise NeedsOpenssh
    public_keys = {
        path: _read_public_key(path)
        for path in paths
        if os.path.exists(path) or os.path.exists(f"{path}.pub")
    }
    offered = [key for key in in_agent if key.blob in public_keys.values()]
    if route["identitiesonly"] != "yes":
        offered += [key for key in in_agent if key.blob not in public_keys.values()]
    keys = Keys([(f"{key.comment} (agent)", key) for key in offered])
    for path, public_key in public_keys.items():
        if all(key.blob != public_key for key in in_agent):
            _add_file(keys, path, can_ask)
    if can_ask and not keys.usable:
        raise NeedsOpenssh  # Only a password can work.
    if not all(_is_supported(key, route) for _, key in keys.usable):
        raise NeedsOpenssh
    return keys


def _add_file(keys: Keys, path: str, can_ask: bool) -> None:
    try:
        status = os.stat(path)
        content = Path(path).read_bytes()
    except OSError as error:
        keys.skipped.append(f"{path}: cannot be read ({error.strerror})")
        return
    if status.st_uid == os.getuid() and status.st_mode & 0o077:
        keys.skipped.append(f"{path}: ignored, as others can read it (chmod 600)")
    elif key := _load_private_key(path, content):
        keys.usable.append((path, key))
    elif can_ask or sys.platform == "darwin":
        # ssh asks for a passphrase only if the server wants the key, and it knows the Keychain.
        raise NeedsOpenssh
    else:
        keys.skipped.append(f"{path}: needs its passphrase (ssh-add)")


@functools.lru_cache(maxsize=32)
def _load_private_key(path: str, content: bytes) -> paramiko.PKey | None:
    """Return the key, or None if it has a passphrase."""
    is_openssh = b"OPENSSH PRIVATE KEY" in content
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    try:
        # Paramiko would validate an RSA key twice, which takes longer than a whole connection.
        key = load(content, None, unsafe_skip_rsa_key_validation=True)
        if isinstance(key, RSAPrivateKey):
            return paramiko.RSAKey(key=key)
        if isinstance(key, EllipticCurvePrivateKey):
            # Paramiko's own reader fails on some ECDSA key files that ssh-keygen writes.
            return paramiko.ECDSAKey(vals=(key, key.public_key()))
        return paramiko.PKey.from_path(path)
    except TypeError:
        return None
    except _UNREADABLE:
        raise NeedsOpenssh from None


def _read_public_key(path: str) -> bytes:
    """Return the public half of an IdentityFile, which may itself name a public key."""
    for candidate in (path, f"{path}.pub"):
        with suppress(*_UNREADABLE):
            return PublicBlob.from_file(candidate).key_blob
    with suppress(OSError):
        if key := _load_private_key(path, Path(path).read_bytes()):
            return key.asbytes()
    raise NeedsOpenssh


def _is_supported(key: paramiko.PKey, route: Route) -> bool:
    """Return False for a certificate, a security key, or a type that ssh_config restricts."""
    allowed = (route["pubkeyacceptedalgorithms"] or route["pubkeyacceptedkeytypes"]).split(",")
    key_type = key.get_name()
    algorithms = ["rsa-sha2-512", "rsa-sha2-256"] if key_type == "ssh-rsa" else [key_type]
    return bool(_PLAIN_KEY_TYPE.fullmatch(key_type)) and set(algorithms) <= set(allowed)


def _expand_path(path: str, route: Route) -> str:
    """Expand the common tokens. Like ssh, this takes the home from passwd and not from HOME."""
    user = pwd.getpwuid(os.getuid())
    tokens = {"%d": user.pw_dir, "%u": user.pw_name, "%h": route["hostname"], "%r": route["user"]}
    path = re.sub("%.", lambda token: tokens.get(token[0], token[0]), re.sub("^~/", "%d/", path))
    if re.search(r"^~|%|\$\{", path):
        raise NeedsOpenssh
    return path


def _connect_to_agent(route: Route) -> paramiko.Agent | None:
    setting = route["identityagent"]
    if setting == "none":
        return None
    if setting not in ("", "SSH_AUTH_SOCK", "$SSH_AUTH_SOCK", os.environ.get("SSH_AUTH_SOCK")):
        raise NeedsOpenssh  # Paramiko knows only the agent at SSH_AUTH_SOCK.
    try:
        return call_with_timeout(paramiko.Agent, _AGENT_TIMEOUT)
    except _UNREADABLE:
        raise NeedsOpenssh from None
