"""Find uv on a host, or take it from its wheel. That needs no pip."""

import hashlib
import html
import io
import os
import platform
import re
import shutil
import ssl
import subprocess
import urllib.request
import zipfile
from base64 import b64encode
from http.client import HTTPException
from typing import List, Optional, Tuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from orchestrator.agent.packages.settings import Settings, local_path
from orchestrator.agent.system import store

_OLDEST = (0, 14)  # The build is tested with no older one.
_TIMEOUT = 10.0


def provide(kept: str, settings: Settings) -> Optional[str]:
    """Return the path of a uv that works here. One that is fetched is stored at `kept`."""
    for path in (shutil.which("uv"), kept):
        if path and _works(path):
            return path
    pages = [f"{index.rstrip('/')}/uv/" for index in settings.indexes]
    for place in [*settings.wheelhouses, *pages]:
        try:
            wheel = _newest_wheel(_links(place, settings))
            if wheel:
                print(f"taking uv from {_without_login(place)}")
                store.write(kept, _program_in(wheel, settings), 0o700)
                if _works(kept):
                    return kept
        except (OSError, ValueError, HTTPException, zipfile.BadZipFile) as error:
            print(f"no uv from {_without_login(place)}: {error}")
    return None


def _works(path: str) -> bool:
    try:
        said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return False
    return tuple(map(int, re.findall(r"\d+", said)[:2])) >= _OLDEST


def _links(place: str, settings: Settings) -> List[str]:
    path = local_path(place)
    if path:
        path = os.path.abspath(path)
        if os.path.isfile(f"{path}/index.html"):
            path += "/index.html"
        place = f"file://{quote(path)}"
        if not os.path.isfile(path):
            return [f"{place}/{quote(name)}" for name in store.listing(path)]
    page = _download(place, settings).decode(errors="replace")
    tags = (tag for tag in re.findall(r"<a\s[^>]*", page) if "data-yanked" not in tag)
    targets = (target for tag in tags for target in re.findall(r"""href=["']([^"']+)""", tag))
    return [urljoin(place, html.unescape(target)) for target in targets]


def _newest_wheel(links: List[str]) -> Optional[str]:
    libc = "manylinux" if platform.libc_ver()[0] == "glibc" else "musllinux"
    pattern = rf"/uv-([\d.]+)-py3-none-[\w.]*{libc}\w*_{platform.machine()}[\w.]*\.whl(?:$|[#?])"
    found: List[Tuple[Tuple[int, ...], str]] = []
    for link in links:
        if match := re.search(pattern, link):
            found.append((tuple(map(int, match[1].split("."))), link))
    return max(found)[1] if found and max(found)[0] >= _OLDEST else None


def _program_in(wheel: str, settings: Settings) -> bytes:
    url, _, checksum = wheel.partition("#")
    data = _download(url, settings)
    kind, _, expected = checksum.partition("=")
    if expected and hashlib.new(kind, data).hexdigest() != expected:
        raise ValueError("the wheel does not match its checksum")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            if name.endswith("/scripts/uv"):
                return archive.read(name)
    raise ValueError("the wheel holds no program")


def _download(url: str, settings: Settings) -> bytes:
    parts = urlsplit(url)
    request = urllib.request.Request(_without_login(url), headers={"Accept": "text/html, */*"})
    if parts.username:
        login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
        request.add_unredirected_header("Authorization", f"Basic {login.decode()}")
    context = ssl.create_default_context(cafile=settings.variables.get("SSL_CERT_FILE"))
    with urllib.request.urlopen(request, timeout=_TIMEOUT, context=context) as response:
        return bytes(response.read())


def _without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url)
