"""The fixed parts of the scripts that start and end processes with nothing of this project.

They need Linux, bash, grep and setsid. `_mark` is the start of ORCH_OWNER in what they own.
"""

# Through a pipe, because the variables may hold secrets; in a session of its own, because an
# interactive bash takes over the terminal.
READ_LOGIN = r"""IFS= read -rd '' -t 20 _orch_login < <(
  TERM=dumb setsid bash -lic '{{ {report}; printf "\0"; }} >&97' 97>&1 &>/dev/null </dev/null
) && eval "$_orch_login" 2>/dev/null"""

FIND = r"""
fail() { printf '%s\n' "$@" >&2; exit 1; }
[[ -r /proc/$$/stat ]] || fail 'This script needs Linux.'

# Sets _parent, _session and _start, unless the process has ended.
inspect() {
  local line= fields
  { read -rd '' line <"/proc/$1/stat"; } 2>/dev/null
  fields=(${line##*) })
  [[ ${fields[0]-} == [!ZX] ]] || ((${fields[17]-0} > 1)) || return
  _parent=${fields[1]} _session=${fields[3]} _start=${fields[19]}
}

# Prints the pids of this user whose ORCH_OWNER starts with $1.
marked() {
  local file entry
  for file in $(grep -lsazF -- "ORCH_OWNER=$1" /proc/[0-9]*/environ); do
    [[ -O $file ]] || continue
    while IFS= read -rd '' entry; do
      [[ $entry != "ORCH_OWNER=$1"* ]] || echo "${file//[!0-9]/}"
    done <"$file"
  done 2>/dev/null
}
"""

START = r"""
declare -A _keeper _skip _began
_missing=0

# Stays above the process, so that what clears its own environment can still be found.
_keep='trap : TERM; { "$@" 2>&1; } 2>/dev/null; status=$?
echo "[ended with status $status]"; exit $status'

# start NAME SCRIPT
start() {
  local log=$_logs/$1.log
  [[ -f $2 ]] || { echo "$1 is left out: there is no $2" >&2; _missing=1; return; }
  mkdir -p -- "${log%/*}" && echo "[started $(date)]" >>"$log" && : >"$log.up" || give_up
  _skip[$1]=$(wc -c <"$log") _began[$1]=$SECONDS
  (
    trap - INT QUIT  # which bash ignores for what it starts with &
    ORCH_OWNER=$_mark$1 ORCH_STARTED_FD=3 exec setsid bash -c "$_keep" "$1" "${_runner[@]}" "$2"
  ) </dev/null >>"$log" 2>&1 3>"$log.up" &
  _keeper[$1]=$!
  # Until it has the mark, kill.sh would pass it over.
  until grep -qsazF -- "ORCH_OWNER=$_mark$1" "/proc/$!/environ" || ! inspect $!; do sleep 0.01; done
  echo "$1 has started; its output is in $log"
}

give_up() { printf '%s\n' "$@" >&2; bash "$_here/kill.sh" >&2; exit 1; }
output() { tail -c "+$((${_skip[$1]} + 1))" -- "$_logs/$1.log" | tr '\r' '\n'; }

# Looks rather than connects: a server might take a probe for its first client.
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
  [[ ${_keeper[$name]-} ]] || return 0
  until [[ -s $_logs/$name.log.up ]] && "$@"; do
    if ! inspect "${_keeper[$name]}" || [[ $_parent != $$ ]]; then
      [[ -s $_logs/$name.log.up ]] && { "$@" || wait "${_keeper[$name]}"; } && break
      give_up "$name ended before it was ready:" "$(output "$name" | tail -n 20)"
    fi
    ((SECONDS - ${_began[$name]} <= limit)) || give_up "$name was not ready within $limit s."
    sleep 0.1
  done
  rm -f -- "$_logs/$name.log.up"
  _keeper[$name]=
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
"""

STOP = r"""
declare -A _ours  # start times by pid, so that a pid that is used again is not taken for ours
declare -A _sessions  # that ours lead or led, each with the last scan that saw a member

# Updates _ours: the marked, those known already, their descendants, and the sessions they lead.
gather() {
  local folder pid leader count=-1
  local -A parent session start
  _scan=$((${_scan-0} + 1))
  for folder in /proc/[0-9]*; do
    pid=${folder#/proc/}
    [[ $pid != $$ ]] && inspect "$pid" || continue
    parent[$pid]=$_parent session[$pid]=$_session start[$pid]=$_start
  done
  for pid in "${!_ours[@]}"; do
    [[ ${start[$pid]-} == "${_ours[$pid]}" ]] || unset "_ours[$pid]"
  done
  # A session's id is not used again while it has members. One scan can miss a newborn.
  for leader in "${!_sessions[@]}"; do
    ((_scan - ${_sessions[$leader]} <= 2)) && [[ ${start[$leader]-} == "${_ours[$leader]-}" ]] ||
      unset "_sessions[$leader]"
  done
  for pid in $(for mark in "${_marks[@]}"; do marked "$mark"; done); do
    [[ -z ${start[$pid]-} ]] || _ours[$pid]=${start[$pid]}
  done
  while ((count != ${#_ours[@]})); do
    count=${#_ours[@]}
    for pid in "${!start[@]}"; do
      leader=${session[$pid]}
      [[ -z ${_ours[$leader]-}${_sessions[$leader]-} ]] || _sessions[$leader]=$_scan
      [[ -z ${_ours[${parent[$pid]}]-}${_sessions[$leader]-} ]] || _ours[$pid]=${start[$pid]}
    done
  done
  ((count))
}

stop_marked() {
  local deadline=$((SECONDS + _grace))
  gather || return 0
  _ended=1
  kill -TERM "${!_ours[@]}" 2>/dev/null
  kill -CONT "${!_ours[@]}" 2>/dev/null
  while sleep 0.1; gather || gather; do
    ((SECONDS <= deadline + 5)) || fail "These processes are still there: ${!_ours[*]}"
    ((SECONDS <= deadline)) || kill -KILL "${!_ours[@]}" 2>/dev/null
  done
}

report() { ((${_ended-0})) && echo 'All have ended.' || echo 'Nothing was running here.'; }
"""

# For the scripts in a run's folder.
SUPERVISOR = r"""
# Sets _supervisor, if the run's supervisor is alive on this machine.
find_supervisor() {
  local post=$(cat -- "$_here/supervisor.json" 2>/dev/null) boot=$(</proc/sys/kernel/random/boot_id)
  [[ $post =~ \"pid\":\ *([0-9]+) ]] && inspect "${BASH_REMATCH[1]}" &&
    [[ $post == *"\"$boot/$_start\""* ]] && _supervisor=${BASH_REMATCH[1]}
}
"""

# The supervisor, or else the wrappers, do the signalling: they record how each process ended.
STOP_RUN = r"""
stop_run() {
  local pid deadline=$((SECONDS + _grace + 15))
  local -A owners
  if find_supervisor; then
    owners[$_supervisor]=$_start
    kill -USR1 "$_supervisor" && kill -CONT "$_supervisor"
  else
    for pid in $(marked "${_marks[0]}"); do
      inspect "$pid" && pid=$_parent && grep -qs '^orch:' "/proc/$pid/comm" && inspect "$pid" &&
        owners[$pid]=$_start
    done
    ((${#owners[@]})) || return 0
    printf killed >"$_here/killed"
    kill -TERM "${!owners[@]}"
  fi
  _ended=1
  for pid in "${!owners[@]}"; do
    while inspect "$pid" && [[ $_start == "${owners[$pid]}" ]]; do
      ((SECONDS <= deadline)) || { _ours[$pid]=$_start; break; }
      sleep 0.1
    done
  done
}
"""
