#!/bin/sh
# The image's own command: an sshd for PUBLIC_KEY, if that is set, and then nothing.
if [ -n "${PUBLIC_KEY-}" ]; then
    mkdir -p /root/.ssh /run/sshd
    printf '%s\n' "$PUBLIC_KEY" >/root/.ssh/authorized_keys
    key=/etc/ssh/ssh_host_ed25519_key
    [ -f "$key" ] || ssh-keygen -q -t ed25519 -N '' -f "$key"
    /usr/sbin/sshd -h "$key" && echo 'sshd is listening'
fi
export -p >/etc/rp_environment
# Waiting in the shell reaps the orphans that process 1 inherits.
while :; do sleep 3600; done
