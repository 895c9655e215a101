# This runs $_orch_report in a login shell, and evaluates what it prints. A pipe carries the
# text, because variables may hold secrets. The shell has a session of its own, because an
# interactive bash takes over the terminal.
IFS= read -rd '' -t 20 _orch_login < <(
  TERM=dumb setsid bash -lic "{ $_orch_report; printf '\\0'; } >&97" 97>&1 &>/dev/null </dev/null
) && eval "$_orch_login" 2>/dev/null
