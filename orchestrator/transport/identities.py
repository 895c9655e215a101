"""The keys that ssh would offer to a host, in its order."""

import base64
import os
import pwd
import re
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko import ECDSAKey, Message, RSAKey

from orchestrator.transport.failures import NeedsOpenssh
from orchestrator.transport.questions import Questions
from orchestrator.transport.ssh_config import Route

Signer = Callable[[bytes, str], bytes]  # data and algorithm to signature

_KINDS = re.compile(r"ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+")
_OPENSSH_KEY = re.compile(rb"-----BEGIN OPENSSH PRIVATE KEY-----(.*?)-----END", re.DOTALL)
_AGENT_LIST, _AGENT_KEYS, _AGENT_SIGN, _AGENT_SIGNATURE = b"\x0b", b"\x0c", b"\x0d", b"\x0e"
_AGENT_FLAGS = {"rsa-sha2-256": 2, "rsa-sha2-512": 4}


class Unusable(Exception):
    """Why a key cannot sign."""


@dataclass(frozen=True)
class Identity:
    label: str
    blob: bytes  # the public half
    sign: Signer
    is_at_hand: bool = False  # signing asks nothing of the user

    @property
    def kind(self) -> str:
        return Message(self.blob).get_string().decode(errors="replace")


class Keyring:
    """Reads and unlocks each key file once, for all hosts."""

    def __init__(self, questions: Questions | None) -> None:
        self._questions = questions
        self._lock = threading.Lock()
        self._files: dict[str, _KeyFile] = {}

    def identities(self, route: Route) -> list[Identity]:
        paths = [_expanded(path, route) for path in route.options.get("identityfile", [])]
        if any(os.path.exists(f"{path}-cert.pub") for path in paths):
            raise NeedsOpenssh
        files = [
            self._file(path).identity(route)
            for path in paths
            if os.path.exists(path) or os.path.exists(f"{path}.pub")
        ]
        held = _agent_identities(route)
        named = {file.blob for file in files}
        found = [key for key in held if key.blob in named]
        if route["identitiesonly"] != "yes":
            found += [key for key in held if key.blob not in named]
        found += [file for file in files if all(file.blob != key.blob for key in held)]
        if not all(_KINDS.fullmatch(identity.kind) for identity in found):
            raise NeedsOpenssh  # a certificate or a security key
        return found

    def _file(self, path: str) -> "_KeyFile":
        with self._lock:
            if path not in self._files:
                self._files[path] = _KeyFile(path, self._questions)
            return self._files[path]


class _KeyFile:
    def __init__(self, path: str, questions: Questions | None) -> None:
        self._path = path
        self._questions = questions
        self._lock = threading.Lock()
        self._key: object = None
        self._blob = self._public_half()
        with suppress(OSError, ValueError, TypeError, UnsupportedAlgorithm):
            if not os.stat(path).st_mode & 0o077:
                self._key = _load(Path(path).read_bytes(), None)

    def identity(self, route: Route) -> Identity:
        def sign(data: bytes, algorithm: str) -> bytes:
            with self._lock:
                self._key = self._key or self._unlocked(route)
            return _signature(self._key, data, algorithm)

        return Identity(self._path, self._blob, sign, self._key is not None)

    def _public_half(self) -> bytes:
        for path in self._path, f"{self._path}.pub":
            with suppress(OSError, ValueError, IndexError):
                kind, text = Path(path).read_bytes().split()[:2]
                if Message(blob := base64.b64decode(text)).get_string() == kind:
                    return blob
        try:
            content = Path(self._path).read_bytes()
            if body := _OPENSSH_KEY.match(content):
                header = Message(base64.b64decode(body[1]).removeprefix(b"openssh-key-v1\0"))
                for _ in "cipher", "kdf", "kdf options":
                    header.get_string()
                header.get_int()
                return header.get_string()
            public = _load(content, None).public_key()
            line = public.public_bytes(
                serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            )
            return base64.b64decode(line.split()[1])
        except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
            raise NeedsOpenssh from None

    def _unlocked(self, route: Route) -> object:
        try:
            status, content = os.stat(self._path), Path(self._path).read_bytes()
            if status.st_uid == os.getuid() and status.st_mode & 0o077:
                raise Unusable("ignored, as others can read it (chmod 600)")
            try:
                return _load(content, None)
            except TypeError:
                return self._decrypted(content, route)
        except OSError as error:
            raise Unusable(f"cannot be read ({error.strerror})") from None
        except (ValueError, UnsupportedAlgorithm):
            raise NeedsOpenssh from None

    def _decrypted(self, content: bytes, route: Route) -> object:
        if sys.platform == "darwin" or route["addkeystoagent"] not in ("false", "no"):
            raise NeedsOpenssh  # it knows the Keychain, and adds the key to the agent
        if self._questions is None or route["batchmode"] == "yes":
            raise Unusable("needs its passphrase (ssh-add)")
        answer = None
        while answer := self._questions.passphrase(self._path, wrong=answer):
            with suppress(ValueError):
                return _load(content, os.fsencode(answer))
        raise Unusable("no right passphrase was given")


def _load(content: bytes, passphrase: bytes | None) -> Any:
    # Validating an RSA key takes longer than a whole connection, and this one is the user's own.
    load = (
        serialization.load_ssh_private_key
        if _OPENSSH_KEY.match(content)
        else serialization.load_pem_private_key
    )
    return load(content, passphrase, unsafe_skip_rsa_key_validation=True)


def _signature(key: object, data: bytes, algorithm: str) -> bytes:
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return Message().add_string(algorithm).add_string(key.sign(data)).asbytes()
    if isinstance(key, rsa.RSAPrivateKey) and algorithm.startswith("rsa"):
        return RSAKey(key=key).sign_ssh_data(data, algorithm).asbytes()
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return ECDSAKey(vals=(key, key.public_key())).sign_ssh_data(data).asbytes()
    raise NeedsOpenssh


def _expanded(path: str, route: Route) -> str:
    """ssh takes the home from passwd, not from HOME."""
    user = pwd.getpwuid(os.getuid())
    tokens = {"%d": user.pw_dir, "%u": user.pw_name, "%h": route["hostname"], "%r": route["user"]}
    path = re.sub("%.", lambda token: tokens.get(token[0], token[0]), re.sub("^~/", "%d/", path))
    if re.search(r"^~|%|\$\{", path):
        raise NeedsOpenssh
    return path


def _agent_identities(route: Route) -> list[Identity]:
    setting = route["identityagent"] or "SSH_AUTH_SOCK"
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        path = os.environ.get(setting.removeprefix("$"), "")
    else:
        path = "" if setting == "none" else _expanded(setting, route)

    def identity(blob: bytes, comment: bytes) -> Identity:
        def sign(data: bytes, algorithm: str) -> bytes:
            request = Message().add_bytes(_AGENT_SIGN).add_string(blob).add_string(data)
            request.add_int(_AGENT_FLAGS.get(algorithm, 0))
            reply = _ask_agent(path, request.asbytes(), seconds=60)  # it may ask the user
            if reply.get_byte() != _AGENT_SIGNATURE:
                raise NeedsOpenssh  # a key bound to destinations signs only for ssh
            return reply.get_string()

        return Identity(f"{comment.decode(errors='replace')} (agent)", blob, sign)

    listing = _ask_agent(path, _AGENT_LIST, seconds=5)
    if listing.get_byte() != _AGENT_KEYS:
        return []
    return [identity(listing.get_string(), listing.get_string()) for _ in range(listing.get_int())]


def _ask_agent(path: str, request: bytes, seconds: int) -> Message:
    """Paramiko's client knows only SSH_AUTH_SOCK, and cannot be shared between threads."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as sock:
        sock.connect(path)
        sock.settimeout(seconds)
        sock.sendall(Message().add_string(request).asbytes())
        with sock.makefile("rb") as stream:
            return Message(stream.read(int.from_bytes(stream.read(4), "big")))
    return Message()
