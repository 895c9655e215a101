"""Tab completion for `orch`. It reads the inventory and the desk's index, and asks no host."""

from contextlib import suppress
from pathlib import Path

from orchestrator.cli.verbs import VERBS, Flag
from orchestrator.core.errors import BadInput, OrchestratorError

# With no candidates, each shell falls back to file names.
_SCRIPTS = {
    "bash": """\
_orch() {
  local line=${COMP_LINE:0:COMP_POINT} words word
  read -ra words <<<"$line"
  [[ $line == *' ' ]] && words+=('')
  # Readline replaces only what follows the last = or :
  local kept=${words[${#words[@]}-1]}; kept=${kept%"$2"}
  COMPREPLY=()
  while IFS= read -r word; do
    [[ $word ]] && printf -v word %q "${word#"$kept"}" && COMPREPLY+=("${word//\\\\,/,}")
  done < <(command orch --complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _orch orch""",
    "zsh": """\
_orch() {
  local -a found=(${(f)"$(command orch --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _orch orch""",
}
_CHOICES = {
    "framework": ("torch", "tensorflow", "jax", "none"),
    "mode": ("tmux", "nohup", "child"),
    "format": ("sh", "bat"),
    "signal": ("TERM", "INT", "QUIT", "KILL", "HUP", "USR1", "USR2", "STOP", "CONT"),
}


def answer(argv: list[str]) -> str:
    """To `completion SHELL`, or to the script's own `--complete WORD...`."""
    if argv[0] == "--complete":
        *before, last = argv[1:] or [""]
        with suppress(OrchestratorError):
            return "\n".join(word for word in _candidates(before, last) if word.startswith(last))
        return ""
    if len(argv) != 2 or argv[1] not in _SCRIPTS:
        hint = 'In ~/.bashrc: eval "$(orch completion bash)". In ~/.zshrc, the same with zsh.'
        raise BadInput("completion is for bash or zsh", hint)
    return _SCRIPTS[argv[1]]


def _candidates(before: list[str], last: str) -> list[str]:
    if not before or before == ["help"]:
        return [*VERBS, "completion"]
    if before == ["completion"]:
        return list(_SCRIPTS)
    verb = VERBS.get(before[0])
    if verb is None or "--" in before:
        return []
    flags = {f"--{flag.name}": flag for flag in verb.flags}
    name, equals, value = last.partition("=")
    if equals and name in flags:
        return [f"{name}={each}" for each in _values(flags[name], value)]
    if before[-1] in flags and flags[before[-1]].value:
        return _values(flags[before[-1]], last)
    if last.startswith("-") or not verb.word:
        return [name for name, flag in flags.items() if flag.repeats or name not in before]
    return _known(verb.word == "WHAT") if verb.word.startswith(("WHAT", "RUN")) else []


def _values(flag: Flag, typed: str) -> list[str]:
    if flag.name == "hosts":
        from orchestrator.config.inventory import load_inventory

        hosts, listed = load_inventory(None, Path.cwd()).hosts, typed[: typed.rfind(",") + 1]
        names = [*(host.name for host in hosts), *(f"@{t}" for host in hosts for t in host.tags)]
        return [listed + name for name in dict.fromkeys(names) if name not in listed.split(",")]
    return _known(with_parts=False) if flag.name == "run" else list(_CHOICES.get(flag.name, ()))


def _known(with_parts: bool) -> list[str]:
    """This project's runs, and the roles and processes of the latest."""
    from orchestrator.client import run_index
    from orchestrator.client.desk import Desk

    with Desk(Path.cwd()) as desk:
        entries = list(run_index.entries(desk.project_key))
    parts = [word for entry in entries[:1] for word in (*entry.places, *entry.roles)]
    runs = [word for entry in entries for word in (entry.name, entry.run) if word.isprintable()]
    return list(dict.fromkeys(parts * with_parts + runs))
