# shellcheck shell=sh
# The first process of a test's machine, in namespaces of its own. $1 is its folder, and $2 its name.
# It lasts until its input ends.
set -e
hostname "$2"
mount --bind "$1" /mnt
mount --bind /mnt/passwd /etc/passwd
mount --bind /mnt/home /home
mount --bind /mnt/bin /usr/local/bin
mount --bind /mnt/tmp /tmp
mount -t tmpfs none /run
mkdir /run/sshd
/usr/sbin/sshd -D -f /mnt/sshd_config -E /mnt/sshd.log &
until [ -s /run/sshd.pid ]; do
  kill -0 $!
  sleep 0.01
done
echo up
cat
