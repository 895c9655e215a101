"""Delete what transfers into kept folders left when they were cut short."""

from orchestrator.agent.session import Session, read_only_unless
from orchestrator.agent.state import kept_files
from orchestrator.agent.transfer import staging


@read_only_unless("to_delete")
def spare(session: Session, to_delete: bool) -> int:
    """Measure or delete this host's unfinished files."""
    ledgers = kept_files.kept_ledger_folders(session.root, session.host)
    return sum(staging.spare(records, session.host, to_delete) for records in ledgers)
