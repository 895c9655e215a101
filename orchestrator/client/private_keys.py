"""Tell private key files from the rest of a project, by their names and their contents."""

import os
import re

_LARGEST = 1 << 18  # A key with its whole chain of certificates is far smaller.
SUFFIXES = (".pem", ".key", ".ppk", ".p12", ".pfx", ".p8")

_NAME = re.compile(r"(?i)id_(rsa|dsa|ecdsa|ed25519)(_sk)?|ssh_host_\w+_key|.+\.(ppk|p12|pfx)")
_HEADER = rb"-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_PUTTY = rb"PuTTY-User-Key-File-\d+: [\w@.-]+"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:%s|%s)[ \t]*[\r\n]" % (_HEADER, _PUTTY))
_BLOCK = re.compile(rb"(?m)^%s[ \t]*\r?\n(?:[\w-]+: .*\n|\r?\n)*[A-Za-z0-9+/]{40}" % _HEADER)
_SERVICE_ACCOUNT = re.compile(rb'"private_?[kK]ey"\s*:\s*"%s\\[rn]' % _HEADER)
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"')
_PUBLIC = re.compile(rb"PUBLIC KEY|BEGIN CERTIFICATE|^(?:ssh|ecdsa)-")
_LARGEST_BARE_KEY = 1 << 14
_SOURCE = re.compile(
    r".*\.(pyi?|pyx|ipynb|sh|bash|c|cc|cpp|cu|h|hpp|go|rs|java|js|ts|rb|lua|jl|md|rst|html)"
)
_REMOVED = re.compile(rb"(?m)^-(?:\xef\xbb\xbf)?(?:%s\r?$|%s|.*%s\\n)" % (_HEADER, _PUTTY, _HEADER))


def is_key(path: str, content: bytes) -> bool:
    """Tell whether a file is a private key. Source code never is, since the run needs it."""
    name = os.path.basename(path)
    if len(content) > _LARGEST:
        return False
    if _NAME.fullmatch(name):
        return True
    if b"PRIVATE KEY" not in content and b"PuTTY-User" not in content[:100]:
        is_bare = name.lower().endswith(".key") and len(content) <= _LARGEST_BARE_KEY
        return is_bare and not _PUBLIC.search(content)
    if _FIRST_LINE.match(content):
        return True
    if _SOURCE.fullmatch(name):
        return False
    if _JSON.match(content):
        return bool(_SERVICE_ACCOUNT.search(content))
    return bool(_BLOCK.search(content))


def is_quoted_in(diff: bytes) -> bool:
    """Tell whether a diff removes a key that the last commit held, and so shows it."""
    return bool(_REMOVED.search(diff))
