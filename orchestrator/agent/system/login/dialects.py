"""What differs between shells: how each reports on itself, and how bash calls its functions."""

import os
import re
from shlex import quote
from typing import List, NamedTuple, Optional


class Dialect(NamedTuple):
    before_prompt: str = ""  # This runs the hooks that tools such as mise set variables in.
    list_names: str = "true"  # This prints the names of its functions, one on each line.
    define: str = "true"  # This prints the text that defines them.
    # Without its rc files, it reads FILE and calls the function NAME with its own arguments.
    call: str = ""
    own_pid: str = "$$"
    must_be_typed: bool = False  # With -c, its rc files would find that there is no prompt.


BASH = Dialect(
    before_prompt='for _orch in "${PROMPT_COMMAND[@]-}"; do eval "$_orch"; done',
    define="declare -f",
)
_ZSH = Dialect(
    before_prompt="for _orch in precmd ${precmd_functions-}; do "
    "(( ${+functions[$_orch]} )) && $_orch; done",
    list_names="print -rl -- ${(k)functions}",
    define="typeset -f",
    call="""+o aliases -fc "source $FILE; $NAME"' "$@" && /usr/bin/env -0 >'"$REPORT" zsh""",
)
# Fish has hundreds of functions of its own, which it finds again by itself.
_FISH_OWN = (
    "for name in (functions -a | string match -v '__fish_*'); "
    'string match -q -- "$__fish_data_dir/*" (functions -D $name); '
    'or string match -q -- "embedded:*" (functions -D $name); or {} $name; end'
)
_FISH = Dialect(
    before_prompt="emit fish_prompt",
    list_names=_FISH_OWN.format("echo"),
    define=_FISH_OWN.format("functions"),
    call="""--no-config -c "source <$FILE; $NAME"' $argv; and /usr/bin/env -0 >'"$REPORT" --""",
    own_pid="$fish_pid",
)
# Tcsh has aliases in place of functions. Only those that can set variables are of use.
_TCSH_OWN = r"alias | /bin/sed -nE '/source|eval|setenv/s/\t.*//p'"
_TCSH = Dialect(
    before_prompt="unset savehist noclobber",
    list_names=_TCSH_OWN,
    define="alias",
    call="""-fc "source $FILE"$'\\n'"$NAME"' $argv:q && /usr/bin/env -0 >'"$REPORT" -b""",
    must_be_typed=True,
)
_BY_NAME = {
    "bash": BASH,
    "zsh": _ZSH,
    "fish": _FISH,
    "tcsh": _TCSH,
    "csh": _TCSH,
    "ksh": Dialect(),
    "mksh": Dialect(),
}

# The call runs in the other shell, and the variables that it leaves there are taken over. They
# pass through a pipe, since they may hold secrets.
_BRIDGE = """\
_orch_call() {{
  local NAME=$1 FILE REPORT _orch_entry _orch_out _orch_code=1 _orch_kept=' '
  shift
  exec {{_orch_out}}>&1
  while IFS= read -rd '' _orch_entry; do
    case $_orch_entry in
      [0-9]*) _orch_code=$_orch_entry ;;
      _=* | SHLVL=* | PWD=* | OLDPWD=*) ;;
      *) export -- "$_orch_entry" 2>/dev/null || :; _orch_kept+="${{_orch_entry%%=*}} " ;;
    esac
  done < <(
    trap - ERR; set +e
    exec 8>&1 7< <(printf %s {definitions})
    FILE=/proc/$BASHPID/fd/7 REPORT=/proc/$BASHPID/fd/8
    {program} {call} "$@" >&$_orch_out 7<&- 8>&-
    printf '%s\\0' $?
  )
  exec {{_orch_out}}>&-
  [[ $_orch_kept == ' ' ]] || for _orch_entry in $(compgen -e); do
    [[ " SHLVL PWD OLDPWD$_orch_kept" == *" $_orch_entry "* ]] || unset "$_orch_entry"
  done
  return "$_orch_code"
}}
for _orch_name in {names}; do
  enable -- "$_orch_name" 2>/dev/null ||
    eval "function $_orch_name {{ _orch_call $_orch_name \\"\\$@\\"; }}"
done
"""


def of(program: str) -> Optional[Dialect]:
    return _BY_NAME.get(os.path.basename(program))


def functions_for_bash(program: str, names: bytes, definitions: bytes) -> bytes:
    """Return bash that defines the functions which this shell has reported."""
    dialect = of(program)
    if dialect is BASH:
        # They were parsed at a prompt, where completion scripts have turned extglob on.
        return b"shopt -s extglob\n" + definitions + b"shopt -u extglob\n"
    public = re.findall(r"(?m)^[A-Za-z][\w-]*$", os.fsdecode(names), re.ASCII)
    if dialect is None or not public:
        return b""
    text = os.fsdecode(definitions)
    bridge = _BRIDGE.format(
        definitions=quote(_tcsh_aliases(text, public) if dialect is _TCSH else text),
        program=quote(program),
        call=dialect.call,
        names=" ".join(public),
    )
    return os.fsencode(bridge)


def _tcsh_aliases(listing: str, names: List[str]) -> str:
    """Turn what `alias` prints into the commands that define those aliases."""
    lines = []
    for line in listing.splitlines():
        name, _, text = line.partition("\t")
        if text.startswith("(") and text.endswith(")"):  # It was given as several words.
            text = text[1:-1]
        if name in names:
            quoted = text.replace("'", r"'\''").replace("!", r"\!")
            lines.append(f"alias {name} '{quoted}'\n")
    return "".join(lines)
