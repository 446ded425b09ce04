#!/bin/sh
# An SSH server with a host key of its own, which lets nobody in.
key=/var/lib/emulator/impostor-key
mkdir -p /run/sshd
[ -f "$key" ] || ssh-keygen -q -t ed25519 -N '' -f "$key"
/usr/sbin/sshd -f /dev/null -p 2222 -h "$key" -o PidFile=none -o AuthorizedKeysFile=none \
    -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no
