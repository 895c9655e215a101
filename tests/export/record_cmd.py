"""Records in cmd_results.json what a real cmd makes of our batch lines.

    python -m tests.export.record_cmd wine 'Z:\\path\\to\\python.exe'

Run it again whenever the quoting changes: test_bat.py fails until then.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.export import cmd_quoting

RESULTS = Path(__file__).with_name("cmd_results.json")
VALUES = [
    *("plain", "two words", " padded ", "tab\there", "a,b;c=d", "it's", "/?"),
    *("100%", "%PATH%", "%1 %* %~dp0", "%%", "!PATH!", "a!b^c"),
    *("x & y", "a&&b", "a|b", "<in >out", "64(x2)", ")", "^", "a^b^^c", "^&"),
    *('"', '""', 'say "hi"', '"a & b"', 'odd " & echo leak', 'a"^"b"|"c', '"%PATH%"', 'a"(b)<c'),
    *('{"re": "^a|b"}', '"!PATH!"'),
    *("C:\\dir\\", "C:\\my dir\\", 'a\\"b', 'a b\\\\"c', "\\\\server\\share"),
    *('{"lr": 0.1, "tags": ["a b", "c&d"], "p": "50%"}', json.dumps({"text": 'a "b" \\ c'}), ""),
]
SHOW = """import json, os, sys
print(json.dumps({"arguments": sys.argv[1:], "variable": os.environ.get("VALUE")}))
"""


def lines_for(value):
    return [
        *cmd_quoting.assignments({"VALUE": value}),
        cmd_quoting.command(["python", "show.py", value, "end"]),
    ]


def record(launcher, python):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "show.py").write_text(SHOW)
        script = ["@echo off", cmd_quoting.assignment("PATH", python.rpartition("\\")[0])]
        for value in VALUES:
            lines = ["setlocal DisableDelayedExpansion", *lines_for(value)]
            script += lines + ["endlocal" for line in lines if line.startswith("setlocal")]
        Path(folder, "cases.bat").write_bytes("\r\n".join([*script, ""]).encode())
        argv = [*launcher, "cmd", "/c", "cases.bat"]
        output = subprocess.run(argv, cwd=folder, input=b"", stdout=subprocess.PIPE).stdout
    results = [
        {"value": value, "lines": lines_for(value), **json.loads(line)}
        for value, line in zip(VALUES, output.splitlines(), strict=True)
    ]
    RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")


if __name__ == "__main__":
    record(sys.argv[1:-1], sys.argv[-1])
