"""Tell uv where the host takes its packages from. uv does not read pip's settings by itself."""

import configparser
import os
import re
from dataclasses import dataclass, field
from typing import Dict, List, Mapping
from urllib.parse import unquote, urlsplit

_PYPI = "https://pypi.org/simple"
_UV_SOURCES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_NAMES_SOURCE = r"(?m)^\s*(?:\[\[index\]\]|(?:index|index-url|no-index|offline)\s*=)"
_YES = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class Settings:
    variables: Dict[str, str]  # uv runs with these.
    flags: List[str] = field(default_factory=list)
    # We look for uv's own wheel in these.
    wheelhouses: List[str] = field(default_factory=list)
    indexes: List[str] = field(default_factory=list)


def read(environ: Mapping[str, str], project_names_index: bool) -> Settings:
    """What is set for uv wins over what is set for pip."""
    pip = _pip_settings(environ)
    links = [place for place in _places(pip.get("find-links", "")) if _exists(place)]
    translated = {
        "UV_FIND_LINKS": ",".join(links),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": pip.get("cert", ""),
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
        "HTTP_PROXY": pip.get("proxy", ""),
        "HTTPS_PROXY": pip.get("proxy", ""),
    }
    uv_files = [f"{folder}/uv/uv.toml" for folder in _config_folders(environ)]
    uv_files.append(environ.get("UV_CONFIG_FILE", ""))
    is_in_uv_file = any(re.search(_NAMES_SOURCE, _text(path)) for path in uv_files)
    has_no_index = False
    if not (is_in_uv_file or any(environ.get(name) for name in _UV_SOURCES)):
        has_no_index = pip.get("no-index", "").lower() in _YES
        extra = [url for url in _places(pip.get("extra-index-url", "")) if _exists(url)]
        translated["UV_EXTRA_INDEX_URL"] = " ".join(extra)
        if not project_names_index:  # As with pip, the file's own --index-url wins.
            translated["UV_INDEX_URL"] = pip.get("index-url", "")
        if extra:  # Pip takes the best version of all its indexes.
            translated["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    variables = {name: value for name, value in translated.items() if value}
    variables.update(environ)

    indexes = [url for name in _UV_SOURCES for url in variables.get(name, "").split()]
    indexes = [re.sub(r"^[\w-]+=", "", url) for url in indexes]  # An index may be given a name.
    if not (is_in_uv_file or variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL")):
        indexes.append(pip.get("index-url") or _PYPI)
    if has_no_index or environ.get("UV_OFFLINE", "").lower() in _YES:
        indexes = []
    wheelhouses = list(filter(None, variables.get("UV_FIND_LINKS", "").split(",")))
    return Settings(variables, ["--no-index"] if has_no_index else [], wheelhouses, indexes)


def local_path(place: str) -> str:
    """Return the path that a path or a file: URL names, or "" for any other URL."""
    if place.startswith("file:"):
        return unquote(urlsplit(place).path)
    return "" if "://" in place else place


def _pip_settings(environ: Mapping[str, str]) -> Dict[str, str]:
    *system, user = (f"{folder}/pip/pip.conf" for folder in _config_folders(environ))
    files = [*system, "/etc/pip.conf"]
    named = environ.get("PIP_CONFIG_FILE", "")
    if not os.path.exists(named):
        files += [os.path.expanduser("~/.pip/pip.conf"), user]
    prefix = environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX")
    if prefix:
        files.append(f"{prefix}/pip.conf")
    parser = configparser.RawConfigParser(strict=False)
    if named != os.devnull:
        parser.read([*files, named], encoding="utf-8-sig")
    found: Dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        found.update({name.replace("_", "-"): value for name, value in parser.items(section)})
    for name, value in environ.items():
        if name.startswith("PIP_") and value:
            found[name[len("PIP_") :].lower().replace("_", "-")] = value
    return found


def _config_folders(environ: Mapping[str, str]) -> List[str]:
    """The user's own folder comes last."""
    system = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*system, "/etc", environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]


def _places(value: str) -> List[str]:
    return [os.path.expanduser(place) for place in value.split()]


def _exists(place: str) -> bool:
    """Pip passes over a folder that is missing, where uv would fail."""
    return not local_path(place) or os.path.exists(local_path(place))


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
