"""Say how long silence may last before a connection counts as lost."""

BEAT_INTERVAL = 2.0  # Both ends of a link send a beat this often.
_SECONDS = 10.0
_SECONDS_PER_HOST = 0.15  # Each host makes the desk, the head and any shared machine busier.
_FEW_HOSTS = 16


def silence_timeout(hosts: int, with_few: float = _SECONDS) -> float:
    return with_few + _SECONDS_PER_HOST * max(0, hosts - _FEW_HOSTS)
