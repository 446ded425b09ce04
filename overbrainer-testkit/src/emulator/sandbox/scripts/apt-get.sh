#!/bin/sh
# A pretend apt-get, whose packages are the files that the image has hidden.
stash=/var/lib/emulator
verb=
packages=
while [ $# -gt 0 ]; do
    case $1 in
    -o | -t | -c) [ $# -eq 1 ] || shift ;;
    -*) ;;
    *) if [ -z "$verb" ]; then verb=$1; else packages="$packages $1"; fi ;;
    esac
    shift
done

case $verb in
update)
    if [ -e "$stash/offline" ]; then
        # The real one also takes this for a warning, and exits with 0.
        echo "W: Failed to fetch http://deb.debian.org/debian/dists/stable/InRelease  Temporary failure resolving 'deb.debian.org'" >&2
        echo 'W: Some index files failed to download. They have been ignored, or old ones used instead.' >&2
    else
        : >"$stash/lists"
    fi
    echo 'Reading package lists...'
    ;;
install)
    for package in $packages; do
        if [ -e "$stash/offline" ]; then
            echo "E: Failed to fetch http://deb.debian.org/debian/pool/main/$package.deb  Temporary failure resolving 'deb.debian.org'" >&2
            exit 100
        elif [ ! -e "$stash/lists" ]; then
            echo "E: Unable to locate package $package" >&2
            exit 100
        fi
        if [ -d "$stash/$package" ]; then
            (cd "$stash/$package" && find . ! -type d -exec cp -Pp {} /{} \;) || exit 100
        fi
        echo "Setting up $package ..."
    done
    ;;
esac
