# shellcheck shell=sh disable=SC2154
# A local pod is the folder $ob_root, and a process group that its watchdog leads. The client calls
# these functions too, having ended that group itself; $OB_OUTSIDE is set then.

pod_prepare() { :; }

pod_inspect() { echo "- 0"; }

pod_park() {
  ob_kill_job
  rm -rf "$OB_SCRATCH"
  [ -n "$OB_OUTSIDE" ] || kill -s KILL 0
}

pod_delete() {
  ob_kill_job
  # A job can leave folders that are read-only, and its runner can still be writing its record.
  rm -rf "$ob_root" 2>/dev/null || { chmod -R u+rwx "$ob_root"; sleep 0.2; rm -rf "$ob_root"; } || return
  [ -n "$OB_OUTSIDE" ] || kill -s KILL 0
}
