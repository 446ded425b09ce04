# shellcheck shell=sh
# Starts an sshd that knows only this run's keys. It is the body of a function, run at each boot.

find_sshd() {
  sshd=$(PATH=/usr/sbin:/usr/local/sbin:/sbin:$PATH && command -v sshd)
}
if ! find_sshd; then
  ob_install openssh-server || exit 1
  find_sshd || { echo "openssh-server brought no sshd"; exit 1; }
fi

at=$OB_SCRATCH/sshd
mkdir -p /run/sshd "$at" || exit 1
# In a subshell, or each session would inherit the mask.
(
  umask 077
  printf -- '-----%s OPENSSH PRIVATE KEY-----\n%s\n' BEGIN "$OB_SSH_HOST" END '' >"$at/key"
) || exit 1
echo "$OB_SSH_CLIENT" >"$at/client"
# PAM is off by default, and some builds complain if it is so much as named.
cat >"$at/config" <<END
HostKey "$at/key"
AuthorizedKeysFile "$at/client"
PidFile "$at/pid"
AuthenticationMethods publickey
PermitRootLogin prohibit-password
PermitUserRC no
StrictModes no
MaxStartups 64
ClientAliveInterval 60
ClientAliveCountMax 3
AllowTcpForwarding yes
UseDNS no
PrintMotd no
LogLevel ERROR
END
# Since 9.8, sshd bans an address that abandons a few handshakes. Older ones refuse the keyword.
if grep -q persourcepenalties "$sshd"; then echo "PerSourcePenalties no" >>"$at/config"; fi

# Without PAM, a locked account refuses keys too. `*` is not locked, and matches no password.
if grep -qs '^root:!' /etc/shadow; then sed -i 's/^root:![^:]*/root:*/' /etc/shadow; fi

# As a daemon, sshd would report success before it binds its port. It writes its pid after.
rm -f "$at/pid"
env -i "$sshd" -D -e -f "$at/config" </dev/null >"$at/log" 2>&1 &
until [ -s "$at/pid" ]; do
  kill -0 $! 2>/dev/null || { echo "sshd did not start: $(tail -n 3 "$at/log")"; exit 1; }
  sleep 0.01 2>/dev/null || sleep 1
done
