"""This is the first code on a host. It loads the agent from its cache, or asks the desk for it.

The desk sends this file's text, so it imports nothing of ours and as little else as it can.
"""

import gc
import marshal
import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

NEED = b"\0orchestrator:need\0"
BUNDLE = b"\0orchestrator:bundle\0"
READY = b"\0orchestrator:ready\0"


class Importer:
    """Loads compiled modules by their names, and data files by their paths, from memory."""

    def __init__(self, modules: "dict[str, bytes]") -> None:
        self.modules = modules

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name not in self.modules:
            return None
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.origin = f"{name.replace('.', '/')}/__init__.py"  # pkgutil looks for data beside it.
        spec.has_location = True
        spec.cached = ""  # Otherwise each import would work out the path of a .pyc file.
        return spec

    def get_data(self, path: str) -> bytes:
        return self.modules[path]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        exec(marshal.loads(self.modules[module.__name__]), vars(module))


def read_cache(path: str) -> "dict[str, bytes]":
    try:
        with open(path, "rb") as file:
            return marshal.load(file) if os.fstat(file.fileno()).st_uid == os.getuid() else {}
    except (OSError, EOFError, ValueError, TypeError):
        return {}


def fetch() -> "dict[str, bytes]":
    import json
    import zlib

    os.write(1, NEED)
    received = b""
    inflater = zlib.decompressobj()
    text = b""
    while not inflater.eof:
        data = os.read(0, 1 << 16)
        if not data:
            sys.exit(1)
        if BUNDLE not in received:  # The first request comes before it, and is sent again later.
            received += data
            data = received.partition(BUNDLE)[2]
        text += inflater.decompress(data)
    modules = {}
    for path, source in json.loads(text).items():
        if path.endswith(".py"):
            name = path[: -len(".py")].replace("/__init__", "").replace("/", ".")
            # Docstrings stay, since a dataclass that has none is slow to make one for itself.
            code = compile(source, name, "exec", dont_inherit=True, optimize=1)
            modules[name] = marshal.dumps(code)
        else:
            modules[path] = source.encode()
    return modules


def boot(root: str, host: str, version: str, may_write: bool, timeout: float) -> None:
    gc.set_threshold(50_000)  # Imports make many objects, and no garbage.
    root = os.path.abspath(os.path.expanduser(root))
    path = f"{root}/agent/{version}.{sys.implementation.cache_tag}"
    found = read_cache(path)
    modules = found or fetch()
    sys.meta_path.insert(0, Importer(modules))
    from orchestrator.agent import server
    from orchestrator.agent.system import store

    if may_write and not found:
        store.cache_agent(root, path, marshal.dumps(modules))
    os.write(1, READY)
    server.serve(root, host, timeout)
