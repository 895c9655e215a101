import json
import subprocess
import sys
import zlib

from orchestrator.client import bundle


def test_the_zip_file_runs_with_nothing_installed(tmp_path):
    archive = tmp_path / "agent.zip"
    archive.write_bytes(bundle.as_zip("orchestrator.agent.slurm.main"))
    code = f"import sys; sys.path.insert(0, {str(archive)!r}); import orchestrator.agent.slurm.main"
    subprocess.run([sys.executable, "-ISc", code], check=True)


def test_a_booted_agent_can_read_a_data_file():
    files = {"kit/__init__.py": "", "kit/shell/__init__.py": "", "kit/shell/lib.sh": "echo é\n"}
    stream = bundle.boot.BUNDLE + zlib.compress(json.dumps(files).encode())
    code = (
        "import pkgutil, sys\n"
        "from orchestrator.agent import boot\n"
        "sys.meta_path.insert(0, boot.Importer(boot.fetch()))\n"
        "sys.stdout.buffer.write(pkgutil.get_data('kit.shell', 'lib.sh'))\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=stream)
    assert printed == bundle.boot.NEED + "echo é\n".encode()
