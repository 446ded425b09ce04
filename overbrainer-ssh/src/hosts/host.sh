# shellcheck shell=sh
# What the provider does on a host. Each pod keeps a copy, by which it ends itself. It follows
# core's `ob_remove`.
#
# A pod is the processes that have its tag in their environment, the job's folder $jobs/NAME, and
# $pods/NAME with:
#   marker, about    what the client wants back
#   machine          where it runs, since several machines may share one home folder
#   group            the pods that it works with, and how this host was called
#   env, boot.sh     its main process
#   keeper           the id of the process that waits for that one
#   scratch/, cache/
#
# A GPU is claimed by a lock on the folder $claims/UUID. Any user can lock a folder, and the kernel
# lets go when the pod's processes are gone, so no claim is ever stale.

base=$HOME/.overbrainer
pods=$base/pods
jobs=$base/jobs
claims=/tmp/overbrainer-gpus
machine=$(uname -n)

fail() {
  echo "$1" >&2
  exit 1
}

# A line of the answer, with tabs between its fields.
tell() (
  IFS=$(printf '\t')
  printf '%s\n' "$*"
)

choose() {
  pod=$1 root=$pods/$1 disk=$jobs/$1 tag=OVERBRAINER_POD_TAG=/$1/
}

is_running() {
  read -r keeper 2>/dev/null <"$root/keeper" && grep -qs "OB_KEEPER=/$pod/" "/proc/$keeper/environ"
}

# A machine can be renamed under a pod that runs.
is_here() {
  [ ! -e "$root/machine" ] || [ "$(cat "$root/machine")" = "$machine" ] || is_running
}

# Fails the call for a pod that is not this machine's to change.
must_be_here() {
  is_here || fail "$root belongs to the machine $(cat "$root/machine"), and this is $machine"
}

describe() {
  state=stopped
  if is_running; then state=running; fi
  tell pod "$pod" "$state" "$(cat "$root/marker" 2>/dev/null)" "$(cat "$root/about" 2>/dev/null)"
}

# Waits until nobody else, of any user, is looking at the claims. The turn lasts until the exit.
take_turn() {
  mkdir -m 1777 "$claims" 2>/dev/null
  [ -d "$claims" ] || fail "cannot make the folder $claims"
  exec 9<"$claims"
  tries=0
  until flock -n 9; do
    [ $((tries += 1)) -lt 600 ] || fail "another process keeps $claims locked"
    sleep 0.05
  done
}

is_claimed() {
  [ -d "$claims/$1" ] && ! flock -n "$claims/$1" true
}

smi() {
  timeout 20 nvidia-smi "$@"
}

# survey [cuda]
verb_survey() {
  for tool in flock setsid timeout awk find; do
    command -v "$tool" >/dev/null || fail "it lacks \`$tool\`; a host needs Linux, with util-linux"
  done
  # shellcheck disable=SC2086
  tell socket $SSH_CONNECTION
  tell boot "$(cat /proc/sys/kernel/random/boot_id)"
  tell user "$(id -un)"
  tell home "$HOME"
  tell cpus "$(nproc)"
  tell memory "$(awk '/^MemTotal:/ { print $2 }' /proc/meminfo)"
  disk=$base
  [ -d "$disk" ] || disk=$HOME
  tell disk "$(df -Pk "$disk/" | awk 'NR == 2 { print $4 }')"
  if ! gpus=$(smi --query-gpu=index,uuid,name,memory.total,memory.used --format=csv,noheader,nounits 2>&1); then
    tell fault "$(printf '%s\n' "$gpus" | head -n 1)"
    return
  fi
  printf '%s\n' "$gpus" | while read -r line; do tell gpu "$line"; done
  smi --query-compute-apps=gpu_uuid --format=csv,noheader | while read -r uuid; do tell used "$uuid"; done
  [ -z "$1" ] || tell cuda "$(smi | sed -n 's/.*CUDA Version: *\([0-9.]*\).*/\1/p')"
  take_turn
  for claim in "$claims"/*; do
    if is_claimed "${claim##*/}"; then tell claimed "${claim##*/}"; fi
  done
}

verb_list() {
  must_see
  for folder in "$pods"/*; do
    choose "${folder##*/}"
    if [ -d "$root" ] && [ ! -h "$root" ] && is_here; then describe; fi
  done
}

# A pod that cannot be seen must not pass for one that is gone.
must_see() {
  [ ! -h "$base" ] || [ -d "$base" ] || fail "$base is a link that leads nowhere"
  for folder in "$HOME" "$base" "$pods"; do
    [ -x "$folder" ] || { [ ! -e "$folder" ] && [ "$folder" != "$HOME" ]; } || fail "cannot look into $folder"
  done
}

exists() {
  [ -e "$root" ] || { must_see; false; }
}

verb_inspect() {
  choose "$1"
  if exists; then must_be_here && describe; fi
}

verb_console() {
  tail -n 20 "$pods/$1/console.log" | while read -r line; do tell console "$line"; done
}

# start [UUID...]: starts the pod's main process, which holds the claims. If that dies, the keeper
# parks the pod, since a job without a watchdog would have no limits.
start() {
  (
    # shellcheck disable=SC1091
    . "$root/env"
    CUDA_VISIBLE_DEVICES=$(IFS=, && echo "$*")
    [ $# -gt 0 ] || export OB_GPUS=0
    export CUDA_VISIBLE_DEVICES "${tag?}" OB_KEEPER="/$pod/"
    unset SSH_CLIENT SSH_CONNECTION SSH_AUTH_SOCK
    gpus=$*
    # shellcheck disable=SC2016
    set -- sh -c 'echo $$ >"$0/keeper"; sh "$0/boot.sh"; . "$0/host.sh"; leave park "${0##*/}"' "$root"
    for gpu in $gpus; do set -- flock -n "$claims/$gpu" "$@"; done
    cd / && exec setsid "$@"
  ) </dev/null >"$root/console.log" 2>&1 9<&- &
  until is_running; do
    kill -0 $! 2>/dev/null || return
    sleep 0.01
  done
}

# create NAME MARKER ABOUT GROUP ENV SCRIPT FUNCTIONS COUNT [UUID...]: on COUNT of those GPUs.
verb_create() {
  choose "$1"
  take_turn
  if [ -e "$root" ] || [ -h "$root" ] || [ -e "$disk" ] || [ -h "$disk" ]; then
    if [ "$(cat "$root/marker" 2>/dev/null)" = "$2" ] && is_here; then describe; else tell taken; fi
    return
  fi
  if [ -n "$4" ] && grep -qsxF "$4" "$pods"/*/group; then
    tell mate
    return
  fi
  marker=$2 about=$3 group=$4 variables=$5 script=$6 functions=$7 wanted=$8 granted=
  shift 8
  for gpu; do
    [ "$wanted" -gt 0 ] || break
    mkdir -m 755 "$claims/$gpu" 2>/dev/null
    [ -d "$claims/$gpu" ] || fail "cannot make the folder $claims/$gpu"
    is_claimed "$gpu" || granted="$granted $gpu" wanted=$((wanted - 1))
  done
  if [ "$wanted" -gt 0 ]; then
    tell full
    return
  fi
  (umask 077 && mkdir -p "$pods" "$jobs" && mkdir "$root") || exit 1
  # shellcheck disable=SC2086
  if put machine "$machine" && put marker "$marker" && put about "$about" && put group "$group" &&
    put env "$variables" && put boot.sh "$script" && put host.sh "$functions" &&
    put born "$(date +%s)" && start $granted; then
    describe
  else
    cause=$(tail -n 3 "$root/console.log" 2>/dev/null)
    end_processes
    rm -rf "$disk" "$root"
    fail "the pod did not start: $cause"
  fi
}

put() {
  printf '%s\n' "$2" >"$root/$1"
}

# A pod is resumed only to be collected from, so it claims no GPU and never waits for one.
verb_resume() {
  choose "$1"
  [ -s "$root/marker" ] || fail "there is no pod in $root"
  must_be_here
  take_turn
  is_running || { stop && start; } || fail "the pod did not start: $(tail -n 3 "$root/console.log")"
}

# The tagged processes, and those that have cleared their environment but are the offspring of one
# or in the session of one. Our own session is left out.
processes() {
  tagged=$(timeout 10 grep -ls "$tag" /proc/[0-9]*/environ | cut -d/ -f3 | tr '\n' ' ')
  [ -n "$tagged" ] || return 0
  cat /proc/[0-9]*/stat 2>/dev/null | awk -v tagged="$tagged" -v me=$$ '
    { pid = $1; sub(/.*\) /, ""); if ($1 != "Z") { parent[pid] = $2; session[pid] = $4 } }
    END {
      for (n = split(tagged, list); n; n--) ours[list[n]] = 1
      do {
        more = 0
        for (pid in parent)
          if (!(pid in ours) && (parent[pid] in ours || session[pid] in ours)) more = ours[pid] = 1
      } while (more)
      for (pid in parent) if (pid in ours && session[pid] != session[me]) print pid
    }'
}

end_processes() {
  tries=0
  while pids=$(processes) && [ -n "$pids" ]; do
    [ $((tries += 1)) -lt 100 ] || fail "these processes do not end: $(echo "$pids" | tr '\n' ' ')"
    # shellcheck disable=SC2086
    kill -s KILL $pids 2>/dev/null
    [ "$tries" -lt 3 ] || sleep 0.1
  done
}

stop() {
  end_processes
  rm -f "$root/keeper"
  ob_remove "$root/scratch"
}

verb_park() {
  choose "$1"
  [ -s "$root/marker" ] || fail "there is no pod in $root"
  must_be_here
  stop
}

verb_delete() {
  choose "$1"
  if exists; then
    must_be_here
    [ -s "$root/marker" ] || fail "overbrainer did not make $root"
  fi
  end_processes
  [ -e "$root" ] || return 0
  # For mpirun, the engine gives the job's folder the name of the launcher's too.
  for link in "$jobs"/*; do
    [ ! -h "$link" ] || [ "$(readlink "$link")" != "$disk" ] || rm -f "$link"
  done
  # The marker goes last, so that a pod which is half deleted is still known as ours.
  ob_remove "$disk" "$root/scratch" "$root/cache" && ob_remove "$root"
}

# leave park|delete NAME: for the pod itself. It takes a process that is none of the pod's.
leave() {
  # shellcheck disable=SC2016
  env -u OVERBRAINER_POD_TAG setsid sh -c '. "$0" && "verb_$1" "$2"' "$pods/$2/host.sh" "$@"
}
