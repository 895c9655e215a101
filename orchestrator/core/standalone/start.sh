# These functions start processes and wait until they are ready. The script sets _here (its
# folder), _logs, _runner (the command that runs a process's script) and _mark (the start of
# ORCH_OWNER in the processes that it owns).

declare -A _wrapper_pid _log_offset _started_at
_missing=0

# This wrapper stays the parent, so a process that clears its environment can still be found.
_wrapper='trap : TERM; { "$@" 2>&1; } 2>/dev/null; status=$?
echo "[ended with status $status]"; exit $status'

# start NAME SCRIPT
start() {
  local log=$_logs/$1.log
  [[ -f $2 ]] || { echo "$1 is left out: there is no $2" >&2; _missing=1; return; }
  mkdir -p -- "${log%/*}" && echo "[started $(date)]" >>"$log" && : >"$log.up" || give_up
  _log_offset[$1]=$(wc -c <"$log") _started_at[$1]=$SECONDS
  (
    trap - INT QUIT  # bash ignores these signals in what it starts with &.
    ORCH_OWNER=$_mark$1 ORCH_STARTED_FD=3 exec setsid bash -c "$_wrapper" "$1" "${_runner[@]}" "$2"
  ) </dev/null >>"$log" 2>&1 3>"$log.up" &
  _wrapper_pid[$1]=$!
  # Until it has the mark, kill.sh would pass it over.
  until grep -qsazF -- "ORCH_OWNER=$_mark$1" "/proc/$!/environ" || ! inspect $!; do
    sleep 0.01
  done
  echo "$1 has started; its output is in $log"
}

give_up() { printf '%s\n' "$@" >&2; bash "$_here/kill.sh" >&2; exit 1; }
output() { tail -c "+$((${_log_offset[$1]} + 1))" -- "$_logs/$1.log" | tr '\r' '\n'; }

# This reads /proc, because a server might take a probing connection for its first client.
listens() { grep -qsE ":$(printf %04X "$1") [0:]+ 0A " /proc/net/tcp /proc/net/tcp6; }
must_be_free() { ! listens "$2" || give_up "Port $2, which $1 needs, is in use."; }

printed() {
  output "$1" | sed $'s/\e\\[[0-9;]*[A-Za-z]//g; s/\\[ended with status [0-9]*]$//' |
    grep -qaP -- "$2"
  case $? in 0) ;; 1) return 1 ;; *) give_up "grep -P cannot look for $2" ;; esac
}

# await NAME SECONDS TEST...
await() {
  local name=$1 limit=$2; shift 2
  [[ ${_wrapper_pid[$name]-} ]] || return 0
  until [[ -s $_logs/$name.log.up ]] && "$@"; do
    if ! inspect "${_wrapper_pid[$name]}" || [[ $_parent != $$ ]]; then
      [[ -s $_logs/$name.log.up ]] && { "$@" || wait "${_wrapper_pid[$name]}"; } && break
      give_up "$name ended before it was ready:" "$(output "$name" | tail -n 20)"
    fi
    ((SECONDS - ${_started_at[$name]} <= limit)) || give_up "$name was not ready within $limit s."
    sleep 0.1
  done
  rm -f -- "$_logs/$name.log.up"
  _wrapper_pid[$name]=
}

# await_peer NAME SECONDS ADDRESS PORT
await_peer() {
  local deadline=$((SECONDS + $2))
  echo "Waiting for $1 to listen on $3 port $4"
  until timeout 3 bash -c ': <"/dev/tcp/$0/$1"' "$3" "$4" 2>/dev/null; do
    ((SECONDS <= deadline)) || give_up "$1 did not listen within $2 s. Was it started?"
    sleep 0.3
  done
}
