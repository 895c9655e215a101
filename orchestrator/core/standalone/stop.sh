# These functions end processes. The script sets _grace (in seconds) and _marks (the starts of
# ORCH_OWNER in the processes that it owns).

# _ours holds start times by pid, so that a pid that is used again is not taken for ours.
declare -A _ours
# _sessions holds the sessions that our processes lead or led, each with the number of the last
# scan that saw a member.
declare -A _sessions

# Updates _ours with the marked processes, their descendants, and the sessions that they lead.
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
