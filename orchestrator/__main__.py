"""Let `python -m orchestrator` do what `orch` does."""

from orchestrator.cli.main import main

main()
