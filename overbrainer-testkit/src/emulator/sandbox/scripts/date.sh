#!/bin/sh
# `date` on a machine whose clock is wrong. A time that is named is not shifted.
real=/var/lib/emulator/date
for argument; do
    case $argument in
    -d* | -ud* | --date* | -r* | --reference*) exec "$real" "$@" ;;
    esac
done
read -r offset </var/lib/emulator/clock-offset
exec "$real" -d "$offset seconds" "$@"
