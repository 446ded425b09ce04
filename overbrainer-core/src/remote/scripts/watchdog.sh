# shellcheck shell=sh disable=SC2034,SC2154
# The rest of a pod's main process: it ends the pod on time, with or without a client. It never
# exits, since a container whose main process exits is restarted and bills on.
#
#   OB_ORDERS        the schedules; see ob_schedule
#   OB_BOOT_TIMEOUT  ms of silence from the client after which a pod without a job is deleted
#   OB_GRACE         ms that a finished job waits for a silent client
#   OB_WINDOW        further ms that a pod started for collection waits for its first contact
#   OB_CHECKPOINT    ms from SIGTERM to SIGKILL for a job that is cancelled or idle
#   OB_UNATTENDED    park, delete or hold: what to do when the grace is over
#   OB_AT_LIMIT      park or delete

due() {
  [ -n "$1" ] && [ "$age" -ge "$1" ]
}

# briefly TENTHS COMMAND...: waits only so long for what a hung disk or process could block.
briefly() {
  tenths=$1
  shift
  "$@" &
  while kill -0 $! 2>/dev/null && [ $((tenths -= 1)) -ge 0 ]; do sleep 0.1; done
}

delete_pod() {
  [ "$now" -ge "$delete_after" ] || return 0
  echo "overbrainer: deleting this pod: $1"
  pod_delete
  ob_now
  delete_after=$((now + 3000))
}

# park_pod WHY [LAST]: with LAST, a refusal to park is followed by deletion, and so is a minute of
# other failures.
park_pod() {
  [ "$now" -ge "$park_after" ] || [ "$2" != "$tried" ] || return 0
  tried=$2
  # A stop that was accepted takes a while, and nothing may overtake it.
  [ -z "$accepted" ] || [ "$now" -ge $((accepted + 120000)) ] || return 0
  echo "overbrainer: parking this pod: $1"
  briefly 2 ob_write "$records/parked" "$age"
  answer=2
  if [ -z "$accepted" ]; then
    pod_park && accepted=$now && return
    answer=$?
  fi
  [ -n "$was_parked" ] || briefly 0 rm -f "$records/parked"
  if [ -z "$2" ]; then
    accepted=
  elif [ "$answer" -eq 2 ] || [ $((now - ${last_since:=$now})) -ge 60000 ]; then
    delete_pod "it cannot be parked"
  fi
  ob_now
  park_after=$((now + 3000))
}

# end_pod HOW WHY [LAST]
end_pod() {
  case $1 in
    park) park_pod "$2" "$3" ;;
    delete) delete_pod "$2" ;;
  esac
}

# Deletes a pod without a job, having looked once more: its disk may have failed to answer at boot.
give_up() {
  briefly 3 ob_note_start
  [ ! -e "$OB_SCRATCH/started" ] || return 0
  # A network volume would keep half an upload. One that a twin pod is receiving must stay.
  [ -z "$heard" ] || briefly "$2" ob_remove "$OB_FOLDER"
  delete_pod "$1"
}

watch_before_job() {
  if due "$term_at"; then
    give_up "no time is left for the job" 3
  elif [ $((now - ${heard:-$((now - age))})) -ge "$OB_BOOT_TIMEOUT" ]; then
    give_up "the client is silent" 20
  elif [ -e "$OB_SCRATCH/failed" ] && [ $((now - ${failed:=$now})) -ge 60000 ]; then
    # Not at once: the cause is on the console, which goes with the pod.
    give_up "its boot failed" 0
  fi
}

# Sends SIGTERM to the job, but not to the helpers that it needs in order to checkpoint: the filters
# behind it in a pipeline, which end with their input, and forks such as data loaders.
term_job() {
  [ -r /proc/self/stat ] || { ob_signal_groups TERM; return; }
  pids=
  for process in /proc/[0-9]*; do
    if ! ob_process "${process#/proc/}" || [ ! -e "$OB_SCRATCH/group.$group" ]; then continue; fi
    case $name in
      tee | cat | grep | sed | *awk | ts | tr | cut | tail | gzip) [ ! -p "$process/fd/0" ] || continue ;;
      *sh) ;;
      *)
        if [ "$(tr '\0' ' ' <"$process/cmdline")" = "$(tr '\0' ' ' <"/proc/$parent/cmdline")" ]; then
          true >"$OB_SCRATCH/spared.${process#/proc/}"
          continue
        fi
        ;;
    esac
    pids="$pids ${process#/proc/}"
  done 2>/dev/null
  # shellcheck disable=SC2086
  kill -s TERM $pids 2>/dev/null
}

# Never waited for: reading a process's memory blocks while it hangs in a driver.
kill_job() {
  ob_signal_groups KILL
  kill -0 "$killer" 2>/dev/null || { ob_kill_job & killer=$!; }
}

watch_job() {
  ended=$now
  if due "$term_at"; then ob_stop "$limit"; fi
  ob_stopping || return 0
  if [ -z "$termed" ]; then
    termed=$now
    term_job &
  elif due "$kill_at"; then
    kill_job
  elif [ "$stop" != "$limit" ] && [ $((now - termed)) -ge "$OB_CHECKPOINT" ]; then
    kill_job
  fi
}

watch_results() {
  # A pod that came up past its limit was started to be collected from. The provider's own timer
  # leaves no record, so a boot well past the limit counts too.
  overtime=
  boot_age=$((age - (now - booted)))
  if [ -n "$limit" ] && [ -n "$had_job" ]; then
    if [ -n "$was_parked" ] && [ "$boot_age" -ge "$park_at" ]; then overtime=1; fi
    if [ "$boot_age" -ge $((end_at + 60000)) ]; then overtime=1; fi
  fi

  since=${ended:-$((booted + OB_WINDOW))}
  if [ -n "$heard" ] && { [ -z "$ended" ] || [ "$heard" -gt "$ended" ]; }; then since=$heard; fi
  overdue=$((now - since - OB_GRACE))
  if [ -n "$overtime" ]; then
    last=
    [ "$overdue" -lt $((OB_GRACE + OB_WINDOW)) ] || last=last
    [ "$overdue" -lt 0 ] || end_pod "$OB_AT_LIMIT" "nobody is collecting" "$last"
  elif due "$end_at"; then
    end_pod "$OB_AT_LIMIT" "its limit is reached" last
  elif due "$park_at" && [ "$OB_AT_LIMIT" = park ]; then
    park_pod "its limit is near"
  elif [ "$overdue" -ge 0 ] && [ -z "$running" ]; then
    how=$OB_UNATTENDED
    [ -z "$was_parked" ] || how=park
    end_pod "$how" "nobody is collecting"
  fi
}

ob_now
booted=$now delete_after=0 park_after=0 orders=$OB_ORDERS
origin='' billed='' heard='' ended='' termed='' tried='' accepted='' failed='' runner='' killer='' last_since=''
had_job='' was_parked=''
if [ -e "$OB_SCRATCH/started" ]; then had_job=1; fi
if [ -e "$records/parked" ]; then was_parked=1; fi
started=$had_job

while :; do
  ob_age
  ob_schedule
  if [ -e "$OB_SCRATCH/beat" ]; then
    rm -f "$OB_SCRATCH/beat"
    heard=$now
  fi
  # Remembered, so that a job which clears out the scratch folder does not look unstarted.
  if [ -z "$started" ] && [ -e "$OB_SCRATCH/started" ]; then started=1 ended=$now; fi
  # Its process id, and where its own part of the scratch folder is.
  if ob_read "$OB_SCRATCH/runner" && [ "$line" != "$runner" ]; then runner=$line ended=$now termed=''; fi
  running=
  if [ -n "$runner" ] && [ ! -e "$OB_SCRATCH/${runner#* }/exit" ] && kill -0 "${runner% *}" 2>/dev/null; then
    running=1
  fi

  if [ -e "$OB_SCRATCH/released" ]; then
    delete_pod "the client is done with it"
  elif [ -z "$started" ]; then
    watch_before_job
  else
    [ -z "$running" ] || watch_job
    watch_results
  fi
  sleep 0.2 2>/dev/null || sleep 1
done
