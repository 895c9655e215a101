"""Input past these sizes is refused, before time or memory is spent on it."""

FILE_BYTES = 1_000_000
NESTING = 32
NODES = 100_000  # This counts keys and values, with aliases expanded.
EXPANDED_CHARACTERS = 8_000_000
HOSTS = 10_000
TAGS = 64  # This counts the tags of one host.
ROLES = 64
PROCESSES = 5_000  # ORCH_CLUSTER lists all those of a run or trial, and must fit TEXT_BYTES.
TRIALS = 100_000
DRAWN_VALUES = 500_000  # A plan stores them all, and every host reads it.
AXES = 32  # This counts the keys of one `matrix`, `sample` or `each`.
NAMES = 500  # This counts the keys of one `env`, `vars`, `slurm` or `links`.
TEXT_BYTES = 128 * 1024 - 1  # Linux lets one argument or variable hold no more.
PATTERN_CHARACTERS = 1_000
PROBLEMS = 30
