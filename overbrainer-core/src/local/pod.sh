# shellcheck shell=sh disable=SC2154
# A local pod is the folder $ob_root, and a process group that its watchdog leads. The client calls
# these functions too, having ended that group itself; $OB_OUTSIDE is set then.

pod_prepare() { :; }

pod_inspect() { echo "- 0"; }

# The tag of a sweep's job begins with that of its `setup`, whose servers must end too.
end_jobs() {
  if ob_read "$OB_SCRATCH/tag"; then ob_write "$OB_SCRATCH/tag" "${line%%/*}"; fi
  ob_kill_job
}

pod_park() {
  end_jobs
  rm -rf "$OB_SCRATCH"
  [ -n "$OB_OUTSIDE" ] || kill -s KILL 0
}

pod_delete() {
  end_jobs
  # The runner can still be writing its record.
  ob_remove "$ob_root/disk" 2>/dev/null || { sleep 0.2 && ob_remove "$ob_root/disk"; } || return
  ob_remove "$ob_root" 2>/dev/null || { sleep 0.2 && ob_remove "$ob_root"; } || return
  [ -n "$OB_OUTSIDE" ] || kill -s KILL 0
}
