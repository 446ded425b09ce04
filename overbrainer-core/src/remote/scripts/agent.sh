# shellcheck shell=sh disable=SC2034,SC2154
# The agent's last part: `sh agent.sh VERB ARGUMENT...`. The client installs the agent on contact,
# so the two always match. Only the records of common.sh are shared with other releases.

fail() {
  printf '%s\n' "$1" >&2
  exit 1
}

origin='' billed='' names='' ob_launch_is_whole=''
if ob_read "$OB_SCRATCH/path"; then PATH=$line:$PATH; fi
export PATH LC_ALL=C
umask 022
# shellcheck disable=SC1091
[ ! -e "$OB_SCRATCH/tools" ] || . "$OB_SCRATCH/tools"

verb=$1
shift
# Sets our output apart from whatever the login shell's start-up files print.
[ "$verb" = shell ] || printf '\001overbrainer\n'
"verb_$verb" "$@"
