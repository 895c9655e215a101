"""Complete a command line of `orch`, from the inventory and the desk's index. No host is asked.

Click finds what is being completed. The two shell scripts are ours, because Click's own do not
complete `--flag=value` or `@tag`, and its bash script does not quote a name with a space.
"""

from pathlib import Path

import click

from orchestrator.cli.verbs import Flag, Verb
from orchestrator.core.errors import BadInput, OrchestratorError

# With no candidates, each shell falls back to file names.
SCRIPTS = {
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


def get_script(arguments: list[str]) -> str:
    """Return the script that `orch completion SHELL` prints."""
    if len(arguments) != 1 or arguments[0] not in SCRIPTS:
        hint = 'In ~/.bashrc: eval "$(orch completion bash)". In ~/.zshrc, the same with zsh.'
        raise BadInput("completion is for bash or zsh", hint)
    return SCRIPTS[arguments[0]]


def complete_line(program: click.Group, words: list[str]) -> list[str]:
    """Return the words that could replace the last one."""
    from click.shell_completion import ShellComplete

    *before, last = words or [""]
    if "--" in before:
        return []
    if before == ["help"]:
        before = []
    try:
        items = ShellComplete(program, {}, "orch", "").get_completions(before, last)
    except OrchestratorError:
        return []
    prefix = ""
    if last.startswith("-") and "=" in last:
        prefix = last[: last.index("=") + 1]
    candidates = [prefix + item.value for item in items]
    return [word for word in candidates if word.startswith(last)]


def complete_value(flag: Flag, _: click.Context, __: click.Parameter, typed: str) -> list[str]:
    if flag.name == "hosts":
        return _list_hosts(typed)
    if flag.name == "run":
        return _list_runs(with_processes=False)
    return list(flag.choices)


def complete_argument(verb: Verb, _: click.Context, __: click.Parameter, typed: str) -> list[str]:
    if not verb.word:
        return [f"--{flag.name}" for flag in verb.flags]
    if verb.word.startswith(("WHAT", "RUN")):
        return _list_runs(with_processes=verb.word == "WHAT")
    return []


def _list_hosts(typed: str) -> list[str]:
    """Return the typed list of hosts, once with each host or tag that it lacks."""
    from orchestrator.config.inventory import load_inventory

    hosts = load_inventory(None, Path.cwd()).hosts
    names = [host.name for host in hosts]
    tags = [f"@{tag}" for host in hosts for tag in host.tags]
    listed = typed[: typed.rfind(",") + 1]
    return [listed + name for name in dict.fromkeys(names + tags) if name not in listed.split(",")]


def _list_runs(with_processes: bool) -> list[str]:
    """Return this project's runs and, if asked, the processes and roles of the latest."""
    from orchestrator.client import run_index
    from orchestrator.client.desk import Desk

    with Desk(Path.cwd()) as desk:
        entries = list(run_index.entries(desk.project_key))
    words: list[str] = []
    if with_processes and entries:
        words.extend(entries[0].places)
        words.extend(entries[0].roles)
    for entry in entries:
        words.extend([entry.name, entry.run])
    return [word for word in dict.fromkeys(words) if word.isprintable()]
