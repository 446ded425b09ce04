# shellcheck shell=sh disable=SC2154
# How the pods of one run reach each other: a second sshd on each, which needs no root and knows
# only the run's keys. `mesh_keys`, defined above, writes those to the current folder,
# and `mesh_install` gets a missing package where that is allowed.

mesh_program() {
  PATH=/usr/sbin:/usr/local/sbin:/sbin:$PATH command -v "$1"
}

mesh_prepare() (
  mesh_program sshd >/dev/null || mesh_install openssh-server || exit 1
  # Red Hat's package has another name.
  mesh_program ssh >/dev/null || mesh_install openssh-client >/dev/null || mesh_install openssh-clients || exit 1
  cd "$OB_MESH" && umask 077 && mesh_keys || exit 1
  mesh_program ssh >program
  # An SSH config that gives each address its user, where the pods do not all have the same.
  cat "$OB_SCRATCH/mesh_users" >users 2>/dev/null
  mkdir -p /run/sshd 2>/dev/null
  # The command is forced on sh, since a login shell may be csh or fish.
  cat >config <<END
HostKey "$OB_MESH/host"
AuthorizedKeysFile "$OB_MESH/client.pub"
PidFile none
AuthenticationMethods publickey
PermitRootLogin prohibit-password
PermitUserRC no
StrictModes no
MaxStartups 256
UseDNS no
LogLevel ERROR
ForceCommand exec /bin/sh -c 'eval "\$SSH_ORIGINAL_COMMAND"'
END
  if grep -q persourcepenalties "$(mesh_program sshd)"; then echo "PerSourcePenalties no" >>config; fi
)

mesh_listen() {
  exec env -i "$(mesh_program sshd)" -D -e -p "$1" -f "$OB_MESH/config"
}

mesh_run() {
  read -r ssh <"$OB_MESH/program"
  "$ssh" -F "$OB_MESH/users" -T -p "$2" -i "$OB_MESH/client" -o IdentitiesOnly=yes -o IdentityAgent=none \
    -o BatchMode=yes -o HostKeyAlias=overbrainer -o UserKnownHostsFile="\"$OB_MESH/known\"" \
    -o StrictHostKeyChecking=yes -o KexAlgorithms=curve25519-sha256 -o ConnectTimeout=10 \
    -o ServerAliveInterval=10 -o ServerAliveCountMax=6 -o LogLevel=ERROR -- "$1" "$3"
}
