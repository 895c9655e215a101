# These functions find processes. They need Linux, bash and grep.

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
