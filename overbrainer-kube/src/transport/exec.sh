# shellcheck shell=sh
# `sh -c THIS MARK`: runs the command that the first line of its input gives, as shell words.
unset OB_SCRIPT
# shellcheck disable=SC2034
n='
'
IFS= read -r line || exit
eval "set -- $line"
# The API server would answer a ping even if the node were gone, and not while input is backed up.
(while sleep 3 2>&- && kill -0 $$ 2>&-; do printf '\377%s...' "$0" >&2; done) </dev/null >/dev/null &
/bin/sh -c "$1"
code=$?
kill $!
printf '\377%s%03d' "$0" $code
# To close with input unread would reset the connection, and lose output that is still on its way.
exec cat >/dev/null
