#!/bin/sh
# A stand-in for a coding agent. It has no model: it knows two edits, and picks one from what the message says.
# Like any agent it runs once per turn in the job's checkout, with the message on stdin and its reply on stdout.
set -eu

message=$(cat)

edit() {
    edited=$(sed "$2" "$1")
    printf '%s\n' "$edited" >"$1"
}

commit() {
    git -c user.name="Scripted agent" -c user.email=agent@example.com commit --quiet --all --message "$1"
}

locations=$(printf '%s\n' "$message" | tr '"' '\n' | grep '^[a-z]*\.sh:[0-9][0-9]*$' || true)

case $message in
*"FAIL copies several files"*)
    edit backup.sh 's/"\$\*"/"$@"/'
    commit "Keep the file names apart"
    echo 'The report says that several files no longer copy. My "$*" joined'
    echo 'their names into one, so I changed it to "$@".'
    ;;
*)
    if [ -z "$locations" ]; then
        echo "I am only a script, and this message has nothing that I know how to fix."
        exit
    fi
    for location in $locations; do
        edit "${location%:*}" "${location#*:}"'s/ \(\$[a-z*][a-z]*\)/ "\1"/g'
    done
    commit "Quote every expansion"
    echo "I am a script. I put quotes around the expansions that the scanner"
    echo "found at $(echo "$locations" | paste -s -d " " -)."
    ;;
esac
