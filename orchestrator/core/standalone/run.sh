# These functions serve the scripts in a run's folder, which is $_here.

# Sets _supervisor, if the run's supervisor is alive on this machine.
find_supervisor() {
  local info=$(cat -- "$_here/supervisor.json" 2>/dev/null) boot=$(</proc/sys/kernel/random/boot_id)
  [[ $info =~ \"pid\":\ *([0-9]+) ]] && inspect "${BASH_REMATCH[1]}" &&
    [[ $info == *"\"$boot/$_start\""* ]] && _supervisor=${BASH_REMATCH[1]}
}

# Ends the live run through its supervisor, or else its wrappers, so that they record how each
# process ended.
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

# Gives the copy $1 its own files in the place of the hard links that $2 lists, and marks it with $3.
own_code() {
  local path
  : >"$3"
  [[ -e $2 ]] || return 0
  while IFS= read -r -d '' path; do
    [[ -f $1/$path && ! -L $1/$path ]] || continue
    cp -p -- "$1/$path" "$2.$$" && chmod u+w -- "$2.$$" && mv -f -- "$2.$$" "$1/$path" || return
  done <"$2"
  rm -f -- "$2"
}

# Sets _names to the processes that ran on this host and are named $1 followed by a number.
find_processes() {
  local folder
  _names=()
  for folder in "$_here/processes/$1"[0-9]*; do
    [[ ${folder#"$_here/processes/$1"} == *[!0-9]* ]] || _names+=("${folder#"$_here/processes/"}")
  done
}

port_of() { sed -n 's/^ *export ORCH_PORT=//p' "$_here/processes/$1/cmd.sh"; }
