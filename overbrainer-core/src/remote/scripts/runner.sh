# shellcheck shell=sh disable=SC2154
# The agent's part that runs the job and records how it ended.
#
# The client sends the job as shell text, which stays in memory because it holds the secrets. It
# defines the functions `ob_environment`, `ob_run` and perhaps `ob_setup`, and sets `ob_tag`,
# `ob_has_setup`, `ob_idle` (ms, or empty) and `ob_has_tasks` (if jobs of a sweep will follow it). It
# also sets `ob_hosts` (the hostfile), `ob_workers` (a script that lists them) and, for a node of a
# group, `ob_group` (group.sh).

# ob_tool NAME SCRIPT: makes a program for the job. The scratch folder may forbid running any.
ob_tool() {
  printf '#!/bin/sh\n%s\n' "$2" >"$records/bin/$1" && chmod +x "$records/bin/$1"
}

# Replaces this process by a command of the job, in a process group of its own.
ob_exec() {
  set -- /bin/sh -c 'exec "$@"' overbrainer "$@"
  # A shell starts what runs in the background with SIGINT ignored, and cannot undo that itself.
  if env --default-signal=INT true 2>/dev/null; then
    set -- "$(command -v env)" --default-signal=HUP,INT,QUIT "$@"
  elif perl=$(command -v perl); then
    # shellcheck disable=SC2016
    set -- "$perl" -e '$SIG{$_} = "DEFAULT" for qw(HUP INT QUIT); exec @ARGV' "$@"
  fi
  [ -z "$setsid" ] || set -- "$setsid" "$@"
  # The job's own variables may have any name, so none of ours is read after them.
  set -- "${ob_group:+$(group_variables)}" "$@"
  ob_environment
  eval "$1"
  shift
  exec "$@"
}

# The trap keeps the shell waiting while its command writes a checkpoint.
ob_script() {
  ob_exec "$(command -v bash || echo /bin/sh)" -e -c "trap 'exit 143' TERM; $1" "$step"
}

# The image's variables and ours, on which `ob_environment` builds.
step_environment() {
  ob_age
  ob_schedule
  deadline=${term_at:+$(($(date +%s) + (term_at - age) / 1000))}
  # With SSH_CLIENT, bash would take itself for a login and read .bashrc.
  unset LC_ALL SSH_CLIENT SSH_CONNECTION
  umask 022
  # shellcheck disable=SC1091
  . "$OB_SCRATCH/environment"
  export PWD="$OB_FOLDER/project" PYTHONUNBUFFERED=1 OVERBRAINER_JOB_TAG="$ob_tag"
  [ -z "$deadline" ] || export OVERBRAINER_DEADLINE="$deadline"
}

# Runs `ob_setup` or `ob_run`, and sets `code`.
run_step() {
  step=$1
  setsid=$(command -v setsid) || set -m
  (
    cd "$OB_FOLDER/project" || exit 125
    step_environment
    "ob_$step"
  ) >&7 2>&8 7>&- 8>&- 9>&- &
  set +m
  true >"$OB_SCRATCH/group.$!"
  wait $!
  code=$?
}

# Copies a pipe to a log. The job never holds the file, which `echo >/dev/stderr` would empty. If
# the disk fills, the pipe is still drained, and its last lines are kept in memory.
pump() {
  { tee -a "$records/$1" <"$own/$1.pipe" || true >"$own/$1.cut"; } |
    tail -c 65536 >"$own/$1.tail"
}

log_sizes() {
  for log in stdout.log stderr.log; do
    if [ -f "$records/$log" ]; then printf ' %d' $(($(wc -c <"$records/$log"))); else printf ' 0'; fi
  done
}

watch_idleness() {
  pause=$((ob_idle / 10000))
  [ "$pause" -ge 1 ] || pause=1
  [ "$pause" -le 10 ] || pause=10
  # A machine that several jobs share gives each its own GPUs by their UUIDs.
  # shellcheck disable=SC1091
  gpus=$(. "$OB_SCRATCH/environment" && echo "$CUDA_VISIBLE_DEVICES")
  case $gpus in GPU-*) ;; *) gpus= ;; esac
  ob_now
  active=$now sizes=
  while [ ! -e "$own/exit" ] && [ -d "$own" ]; do
    previous=$sizes sizes=$(log_sizes)
    ob_now
    if [ "$sizes" != "$previous" ] ||
      nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits ${gpus:+-i "$gpus"} 2>/dev/null |
      grep -q '^ *[1-9]'; then
      active=$now
      [ ! -e "$own/idle" ] || rm -f "$own/idle"
    elif [ $((now - active)) -ge "$ob_idle" ]; then
      true >"$own/idle"
      if [ -z "$ob_group" ] || group_is_idle; then ob_stop idle; fi
    fi
    sleep "$pause"
  done
}

oom_kills() {
  cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control 2>/dev/null | grep '^oom_kill '
}

job_lives() {
  if [ -r /proc/self/environ ]; then [ -n "$(ob_job_pids)" ]; else ob_signal_groups 0; fi
}

# Waits for the job's last process, for at most $1 twentieths of a second.
await_job() {
  left=$1
  while job_lives; do
    [ $((left -= 1)) -ge 0 ] || return 1
    sleep 0.05
  done
}

# Sends SIGTERM to the processes that left the job's groups, or that the watchdog spared.
term_escaped() {
  for pid in $(ob_job_pids); do
    ob_process "$pid" || continue
    if [ ! -e "$OB_SCRATCH/group.$group" ] || [ -e "$OB_SCRATCH/spared.$pid" ]; then kill -s TERM "$pid" 2>/dev/null; fi
  done
}

# Outputs are only final once nothing of the job runs.
end_processes() {
  if [ -n "$stop" ]; then
    # They have had their SIGTERM, and the watchdog sends SIGKILL when their time is up.
    term_escaped
    await_job 20000
  elif ! await_job 20; then
    echo "overbrainer: the job left processes running, which are now ended; it can \`wait\` for them" >&8
    ob_signal_groups TERM
    term_escaped
    await_job 100
  fi
  if job_lives || ob_signal_groups 0; then
    ob_kill_job
    await_job 200
  fi
}

# File times move in ticks. Whatever `run` writes must come in a later tick than the stamp.
stamp() {
  touch "$records/clock"
  stamped=$(ob_changed_at "$records/clock")
  echo "$stamped" >"$records/stamp"
  while touch "$records/clock" && [ "$(ob_changed_at "$records/clock")" = "$stamped" ]; do sleep 0.002; done
}

disk_is_full() {
  dd if=/dev/zero of="$records/probe" bs=65536 count=4 2>/dev/null
  set -- $?
  rm -f "$records/probe"
  [ "$1" -ne 0 ]
}

make_spare() {
  # Some network disks refuse to keep owners and modes.
  for how in -a -RP; do
    rm -rf spare.new
    cp "$how" pristine spare.new && mv spare.new spare && return
  done
  rm -rf spare.new
  return 1
}

# Whether the disk could take that many more copies.
has_room() {
  ob_read "$OB_SCRATCH/size" || { line=$(du -sk pristine | cut -f 1) && ob_write "$OB_SCRATCH/size" "$line"; }
  # shellcheck disable=SC2046
  set -- "$1" $(df -Pk . | tail -n 1)
  [ "$5" -gt $(($1 * line)) ]
}

# Gives a job of a sweep a clean copy of the project, in the place where `setup` ran: virtualenvs
# and editable installs remember that path. The next copy is made while the job runs.
copy_project() {
  cd "$OB_FOLDER" || return
  [ -d pristine ] || mv project pristine || return
  while [ -d "$OB_SCRATCH/copying" ]; do sleep 0.02; done
  # Earlier jobs give up their room once they are collected.
  while [ ! -d spare ] && ! has_room 1 && set -- tasks/* && [ $# -gt 1 ] && ! ob_stopping; do sleep 1; done
  [ -d spare ] || make_spare || return
  [ ! -e project ] || ob_remove project || return
  mv spare project && ln -s ../../project "$project" && mkdir "$OB_SCRATCH/copying" || return
  (exec 2>/dev/null 7>&- 8>&- 9>&-; has_room 3 && make_spare; rmdir "$OB_SCRATCH/copying") &
}

# Ends what is left of the job, and lets its log run out.
clear_up() {
  end_processes
  [ ! -h "$project" ] || { rm -f "$project" && mv "$OB_FOLDER/project" "$project"; }
  # A process that escaped every net would keep the pipes open for good.
  exec 7>&- 8>&-
  # shellcheck disable=SC2086
  (exec 9>&-; sleep 3; kill $pumps) &
  # shellcheck disable=SC2086
  wait $pumps
  kill $!
}

# merge FROM TO: moves what is in one folder into another, over whatever is in its way.
merge() {
  for from in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    to=$2/${from##*/}
    if [ -d "$from" ] && [ ! -h "$from" ] && [ -d "$to" ] && [ ! -h "$to" ]; then
      merge "$from" "$to" || return
    elif [ -e "$from" ] || [ -h "$from" ]; then
      { [ ! -e "$to" ] && [ ! -h "$to" ] || ob_remove "$to"; } && mv "$from" "$to" || return
    fi
  done
}

# Tells the other nodes how this one ended, before anything else takes time.
leave_group() {
  ob_read "$OB_SCRATCH/origin.client" && ob_write "$records/ended" $((now - line))
  case $code.$stop.$group_launcher in
    0..) group_leave ok ;;
    *..* | *.peer.*) group_leave peer ;;
    *) group_leave "$stop" ;;
  esac
  group_close
  stop=$ended_by
}

run_job() {
  trap '' HUP
  kills=$(oom_kills)
  # Given up at the end, so that a full disk has room for the record.
  dd if=/dev/zero of="$records/ballast" bs=65536 count=8 2>/dev/null
  echo - >"$records/stamp"
  mkfifo "$own/stdout.log.pipe" "$own/stderr.log.pipe"
  (exec 9>&-; pump stdout.log) &
  pumps=$!
  (exec 9>&-; pump stderr.log) &
  pumps="$pumps $!"
  exec 7>"$own/stdout.log.pipe" 8>"$own/stderr.log.pipe"

  code=0 cause=exited
  [ -z "$task" ] || copy_project 2>&8 || { code=125; mkdir -p "$project"; }
  mkdir -p "$records/bin" && printf %s "$ob_hosts" >"$records/hostfile" && ob_tool discover-hosts "$ob_workers"
  [ -z "$ob_group" ] || { eval "$ob_group" && group_open 2>&8; } || code=125
  [ -z "$ob_idle" ] || (exec 7>&- 8>&- 9>&-; watch_idleness) &
  ob_now
  began=$now
  # The outputs from before a restart come back as they came, after `setup`.
  [ ! -d "$project/.overbrainer-restored" ] || mv "$project/.overbrainer-restored" "$records/restored" 2>&8 || code=125
  [ -z "$ob_has_setup" ] || [ "$code" -ne 0 ] || run_step setup
  [ "$code" -ne 0 ] || merge "$records/restored" "$project" 2>&8 || code=125
  if [ "$code" -eq 0 ] && ! ob_stopping; then
    stamp
    if [ -z "$ob_group" ] || group_gather 2>&8; then run_step run; else code=125 cause=setup_failed; fi
  else
    cause=setup_failed
  fi
  ob_now
  took=$((now - began))
  ob_stopping
  ended_by=$stop
  [ -z "$ob_group" ] || leave_group
  # What `setup` has started, such as a server, is there for the jobs of a sweep.
  if [ -z "$ob_has_tasks" ] || [ "$code$stop" != 0 ]; then clear_up; fi
  # Their numbers can now be given to other processes.
  rm -f "$OB_SCRATCH"/group.* "$OB_SCRATCH"/spared.*

  if [ -n "$ended_by" ]; then
    cause=$ended_by
  elif [ "$code" -ne 0 ] && [ "$(oom_kills)" != "$kills" ]; then
    cause=out_of_memory
  elif [ -n "$task" ] && [ "$cause" = setup_failed ]; then
    :
  elif [ "$code" -ne 0 ] && disk_is_full; then
    cause=disk_full
  fi
  rm -f "$records/ballast"
  for log in stdout.log stderr.log; do
    [ -e "$own/$log.cut" ] || continue
    { printf '\n[overbrainer: the disk filled up, so output is missing here; its end follows]\n'
      cat "$own/$log.tail"; } >>"$records/$log"
  done
  ob_write "$records/exit" "$code $cause $took"
  ob_write "$own/exit" "$code $cause $took"
}
