#!/bin/sh
# Removes an emulator's folder ($1) and cgroups ($2-*) once its end of stdin closes, which
# also happens when it is killed. Its pods may take a moment to die, hence the retries.
trap '' HUP INT TERM
read -r _
tries=0
while [ "$tries" -lt 100 ]; do
    clean=true
    if [ -n "${2-}" ]; then
        for cgroup in "$2"-*; do
            [ ! -d "$cgroup" ] || rmdir "$cgroup" || clean=false
        done
    fi
    rm -rf "$1" || clean=false
    if "$clean"; then exit 0; fi
    tries=$((tries + 1))
    sleep 0.1
done
exit 1
