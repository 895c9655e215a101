"""Users see these errors. Each says what happened and, in `hint`, what to do next."""


class OrchestratorError(Exception):
    """Something that was asked for could not be done."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class BadInput(OrchestratorError):
    """A file, flag or name is wrong."""

    exit_code = 2


class Unreachable(OrchestratorError):
    """A host did not answer or let us in, so nothing is known of it."""


class Unavailable(OrchestratorError):
    """A card, port or slot is taken now, and may be free later."""
