# shellcheck shell=sh disable=SC2154
# The agent's verbs for job control. Each is safe to repeat.

# hello AGE [prove]: prints facts about this boot, one "KEY VALUE" a line.
verb_hello() {
  ob_now
  [ -e "$OB_SCRATCH/origin.client" ] || ob_write "$OB_SCRATCH/origin.client" $((now - $1))
  verb_beat
  [ -e "$own/alive" ] || ob_note_start
  [ -e "$OB_SCRATCH/tools" ] || find_tools >"$OB_SCRATCH/tools.$$" || exit
  [ -e "$OB_SCRATCH/tools" ] || mv "$OB_SCRATCH/tools.$$" "$OB_SCRATCH/tools"
  # shellcheck disable=SC1091
  . "$OB_SCRATCH/tools"
  while [ -n "$2" ] && [ -d "$OB_SCRATCH" ] && [ ! -e "$OB_SCRATCH/failed" ]; do
    [ -e "$OB_SCRATCH/proof" ] && [ -e "$OB_SCRATCH/gpus" ] && break
    sleep 0.01
  done
  for fact in boot failed proof gpus price runner; do
    if ob_read "$OB_SCRATCH/$fact"; then printf '%s %s\n' "$fact" "$line"; fi
  done
  if ob_read "$records/parked"; then echo "parked $line"; fi
  if [ -d "$project" ]; then echo "project present"; fi
  echo "codec $codec"
}

# Tells the watchdog that the client is at work.
verb_beat() {
  true >"$OB_SCRATCH/beat"
}

# arm ORDERS
verb_arm() {
  ob_write "$OB_SCRATCH/orders" "$1" && ob_read "$OB_SCRATCH/pod" && ob_write "$records/orders.$line" "$1"
}

# Reads the job from stdin, and starts it unless it ever was.
verb_start() {
  launch=$(cat)
  eval "$launch"
  [ -n "$ob_launch_is_whole" ] || fail "the job arrived incomplete"
  [ -z "$task" ] || mkdir -p "$records" "$own"
  [ -n "$task" ] || [ -d "$project" ] || [ -d "$records/started" ] || fail "the project is no longer on the pod"
  # The runner holds this pipe open, so its end of file says that the runner is gone.
  [ -p "$own/alive" ] || mkfifo "$own/alive"
  exec 9<>"$own/alive"
  if ! mkdir "$records/started" 2>/dev/null; then
    [ -d "$records/started" ] || fail "cannot write to $records"
    return 0
  fi
  ob_tag=$ob_tag${task:+/$task}
  ob_write "$OB_SCRATCH/tag" "$ob_tag"
  # Other reasons to stop hold for the whole pod.
  [ ! -e "$OB_SCRATCH/stop.idle" ] || rm -f "$OB_SCRATCH/stop.idle"
  # Redirected by exec, or the shell would keep copies that hold the connection open.
  (exec </dev/null >/dev/null 2>&1; run_job) &
  ob_write "$OB_SCRATCH/runner" "$! ${task:-.}"
  true >"$OB_SCRATCH/started"
}

# Waits for the job's end, and prints "CODE CAUSE MILLISECONDS STDOUT_BYTES STDERR_BYTES [AGE]".
verb_wait() {
  # A job that has not started by now never may, as it is about to be reported lost.
  [ -z "$task" ] || mkdir -p "$records"
  if mkdir "$records/started" 2>/dev/null; then echo - >"$records/stamp"; fi
  ob_note_start
  if [ -p "$own/alive" ]; then
    # Opened for writing too at first, or the open would wait for a runner that is gone.
    exec 3<>"$own/alive"
    exec 4<"$own/alive" 3>&-
    read -r _ <&4
  fi
  if ! ob_read "$own/exit" && ! ob_read "$records/exit"; then
    ob_kill_job
    await_job 200
    line="- lost -"
  fi
  ending=$line$(log_sizes)
  ob_read "$records/ended"
  echo "$ending $line"
}

# cancel CAUSE
verb_cancel() {
  ob_stop "$1"
}

# follow LOG OFFSET: prints a log as it grows, until stdin closes.
verb_follow() {
  true >>"$records/$1"
  # Where the file system gives no notice of changes, tail looks once a second unless told.
  often=
  if tail -s 0.05 /dev/null 2>/dev/null; then often="-s 0.05"; fi
  # shellcheck disable=SC2086
  tail -f $often -c "+$(($2 + 1))" "$records/$1" </dev/null &
  cat >/dev/null
  kill $!
}

# rest LOG OFFSET CODEC
verb_rest() {
  tail -c "+$(($2 + 1))" "$records/$1" | encode "$3"
}

verb_release() {
  cd / || exit
  if [ -n "$task" ]; then
    ob_remove "${OB_FOLDER:?}/$task" "$own"
  else
    ob_remove "$OB_FOLDER"
    true >"$OB_SCRATCH/released"
  fi
}

# shell [COMMAND]: for the user, in the job's folder and the image's environment.
verb_shell() {
  unset LC_ALL
  kind=$TERM
  # shellcheck disable=SC1091
  . "$OB_SCRATCH/environment"
  export TERM="$kind"
  cd "$project" 2>/dev/null || cd || exit
  exec "$(command -v bash || echo /bin/sh)" ${1:+-c "$1"}
}
