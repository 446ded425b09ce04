# shellcheck shell=sh
# A pod's first process: the pod ends when it does, which takes no access to the API. The boot script
# comes in a variable, so that a job's `pkill -f` finds nothing of it on a command line.
trap 'exit 0' USR1
trap 'echo deleted >/dev/termination-log; exit 0' USR2
trap 'kill -s TERM $!' TERM
# shellcheck disable=SC2016
/bin/sh -c 'eval "unset OB_SCRIPT; $OB_SCRIPT"' &
while wait $!; code=$?; kill -0 $! 2>/dev/null; do :; done
exit $code
