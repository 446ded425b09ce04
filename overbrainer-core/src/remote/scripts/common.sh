# shellcheck shell=sh disable=SC2034
# Shared by the watchdog and the agent.
#
# $OB_FOLDER lasts as long as the job's results do:
#   project/             the job's working folder
#   records/started/     exists from the moment that the job may have started
#   records/stamp        when `run` began, on the disk's clock, or "-" if it has not
#   records/exit         "CODE CAUSE MILLISECONDS"
#   records/ended        for a node of a group: the pod's age when `run` ended
#   records/hostfile     the job's hosts, and in records/bin/ the programs that it is given
#   records/std*.log     the job's output
#   records/orders.POD   orders that replace those of that pod's create call
#   records/parked       the age at which the watchdog last parked the pod
#   pristine/, spare/    in a sweep: project/ as `setup` left it, and a copy made ahead
#   tasks/NAME/          a job of a sweep, with records/ of its own. It runs in project/, which
#                        then moves here; until then a link stands in for that.
#
# $OB_SCRATCH lasts for one boot. Flags in it are empty files, which a full disk still takes.

# Set for a call about a job of a sweep. Those run one at a time, after the pod's own.
task=${OB_TASK:+tasks/$OB_TASK}
records=$OB_FOLDER/${task:+$task/}records
project=$OB_FOLDER/${task:+$task/}project
# What is one job's own in the scratch folder.
own=$OB_SCRATCH${task:+/$task}

# Sets `now` to milliseconds on a clock that is never set, where there is one.
ob_now() {
  if [ -r /proc/uptime ]; then
    read -r now _ </proc/uptime
    now=$((${now%.*} * 1000 + 1${now#*.} * 10 - 1000))
  else
    now=$(($(date +%s) * 1000))
  fi
}

# Sets `line` to the first line of a file; fails if there is none.
ob_read() {
  line=
  [ -s "$1" ] && read -r line <"$1" && [ -n "$line" ]
}

# ob_write FILE TEXT, so that no reader sees half of it.
ob_write() {
  printf '%s\n' "$2" >"$1.new" && mv -f "$1.new" "$1"
}

# Sets `age` to the milliseconds since the create call. The provider and the client each report
# that age, and the greater one counts. The wall clock is the last resort, as it may be wrong.
ob_age() {
  ob_now
  for source in provider client; do
    ob_read "$OB_SCRATCH/origin.$source" || continue
    if [ -z "$origin" ] || [ "$line" -lt "$origin" ]; then origin=$line; fi
  done
  ob_read "$OB_SCRATCH/origin.wall"
  age=$((now - ${origin:-${line:-$now}}))
}

# Sets `term_at`, `kill_at`, `park_at` and `end_at` to ages, and `limit` to what they come from;
# all are empty if no limit binds. The client computed them. Only the cost schedule is scaled, by
# as much as the billed price exceeds the one that it was computed for.
ob_schedule() {
  if ob_read "$OB_SCRATCH/orders"; then orders=$line; fi
  if ob_read "$OB_SCRATCH/price"; then billed=$line; fi
  # shellcheck disable=SC2086
  set -- $orders
  limit='' term_at='' kill_at='' park_at='' end_at=''
  if [ "$2" != - ]; then limit=deadline term_at=$2 kill_at=$3 park_at=$4 end_at=$5; fi
  [ "$6" != - ] || return 0
  scale=10000
  if [ "${billed:-0}" -gt "$1" ]; then scale=$(($1 * 10000 / billed)); fi
  if [ -z "$limit" ] || [ $(($9 * scale / 10000)) -lt "$end_at" ]; then
    limit=cost_cap
    term_at=$(($6 * scale / 10000)) kill_at=$(($7 * scale / 10000))
    park_at=$(($8 * scale / 10000)) end_at=$(($9 * scale / 10000))
  fi
}

# Tells the watchdog that there are results to guard, if a job was ever started here.
ob_note_start() {
  [ ! -d "$records/started" ] || true >"$OB_SCRATCH/started"
}

# Sets `stop` to why the job was asked to stop; fails if it was not.
ob_stopping() {
  for stop in "$OB_SCRATCH"/stop.*; do
    [ -e "$stop" ] && stop=${stop##*.} && return
  done
  stop=
  return 1
}

# Asks the watchdog to wind the job down. The first cause is the one on record.
ob_stop() {
  ob_stopping || true >"$OB_SCRATCH/stop.$1"
}

# The job's processes, wherever they went: launchers put workers in sessions of their own.
ob_job_pids() {
  ob_read "$OB_SCRATCH/tag" || return 0
  # With -F, busybox looks no further than the first variable.
  grep -ls "OVERBRAINER_JOB_TAG=$line" /proc/[0-9]*/environ | cut -d/ -f3
}

# Signals the process groups of `setup` and `run`; fails if both are empty.
ob_signal_groups() {
  reached=1
  for group in "$OB_SCRATCH"/group.*; do
    [ -e "$group" ] && kill -s "$1" -- "-${group##*.}" 2>/dev/null && reached=0
  done
  return $reached
}

# ob_process PID: sets `name`, `parent` and `group`; fails if it is gone.
ob_process() {
  { read -r line <"/proc/$1/stat"; } 2>/dev/null || return
  name=${line#*\(} name=${name%\)*}
  # shellcheck disable=SC2086
  set -- ${line##*) }
  parent=$2 group=$3
}

ob_kill_job() {
  ob_signal_groups KILL
  for pid in $(ob_job_pids); do kill -s KILL "$pid" 2>/dev/null; done
}
