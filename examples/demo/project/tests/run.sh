#!/bin/sh
# Runs backup.sh on real files, and exits with 1 if any of them is not copied.

backup=$PWD/backup.sh
scratch=${TMPDIR:-/tmp}/backup-tests.$$
mkdir "$scratch" && cd "$scratch" || exit
trap 'rm -rf "$scratch"' EXIT
status=0

check() {
    name=$1
    shift
    touch "$@"
    if said=$(sh "$backup" "$name" "$@" 2>&1) && (cd "$name" && ls "$@") >/dev/null 2>&1; then
        echo "ok   $name"
    else
        echo "FAIL $name"
        echo "     $said"
        status=1
    fi
}

check "copies one file" notes.txt
check "copies a name with a space" "tax return.pdf"
check "copies several files" a.txt b.txt
exit $status
