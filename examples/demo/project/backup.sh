#!/bin/sh
# Usage: backup.sh FOLDER FILE...
set -e

folder=$1
shift
mkdir -p $folder
for file in $*; do
    cp $file $folder
done
