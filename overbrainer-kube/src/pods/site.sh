# shellcheck shell=sh
# The signals are for main.sh. A claim outlives both, and the client tells the two ends apart.

pod_prepare() { :; }

pod_inspect() { echo "- -"; }

pod_park() { kill -s USR1 1; }

pod_delete() { kill -s USR2 1; }

# The cluster is taking the pod away. A job gets the grace period to checkpoint and be collected.
pod_leave() {
  [ -n "$is_leaving" ] || ob_signal_groups 0 || exit 143
  is_leaving=1
  ob_stop evicted
}
trap pod_leave TERM
