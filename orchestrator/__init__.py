"""Run ML training on machines that you can SSH into."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.api import (
        BadInput,
        OrchestratorError,
        ProcessStatus,
        Row,
        Run,
        RunStatus,
        State,
        Unavailable,
        Unreachable,
        deploy,
        find_run,
    )

__all__ = [
    "BadInput",
    "OrchestratorError",
    "ProcessStatus",
    "Row",
    "Run",
    "RunStatus",
    "State",
    "Unavailable",
    "Unreachable",
    "deploy",
    "find_run",
]

if not TYPE_CHECKING:  # A type checker must still catch a misspelt name.

    def __getattr__(name: str) -> object:
        """The API loads on first use, since every command imports this package."""
        if name not in __all__:
            raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
        from orchestrator import api

        return getattr(api, name)
