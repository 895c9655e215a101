"""Who deployed a run, and from where."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Deployer:
    """A run of release 0.1.0 has at most the folder."""

    user: str = ""
    machine: str = ""
    folder: str = ""
    desk: str = ""  # This id is random, since two people may have all of the above in common.

    def __str__(self) -> str:
        who = "an unknown user"
        if self.desk:
            who = f"{self.user}@{self.machine} (desk {self.desk[:6]})"
        return f"{who} from {self.folder}" if self.folder else who

    def is_same(self, other: "Deployer") -> bool:
        """The names are only for people to read: a laptop's name changes with its network."""
        return bool(self.desk) and (self.desk, self.folder) == (other.desk, other.folder)

    def may_be_same(self, other: "Deployer") -> bool:
        """Where a record names no desk, only the folder can tell two apart."""
        if self.desk and other.desk:
            return self.is_same(other)
        return self.folder == other.folder
