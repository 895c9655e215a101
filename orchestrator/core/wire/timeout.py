"""How long silence may last before a connection counts as lost."""

_SECONDS = 10.0
_SECONDS_PER_HOST = 0.15  # the desk, the head and any shared machine get busier with each
_FEW_HOSTS = 16


def silence_timeout(hosts: int, with_few: float = _SECONDS) -> float:
    return with_few + _SECONDS_PER_HOST * max(0, hosts - _FEW_HOSTS)
