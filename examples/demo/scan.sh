#!/bin/sh
# Reports each line on which the shell would split an unquoted expansion into words.

printf '{"findings": ['
separator=
grep -n -- ' \$[a-z*]' /dev/null *.sh | while IFS=: read -r file line _; do
    printf '%s{"title": "Unquoted expansion", "severity": "medium", "location": "%s:%s"}' "$separator" "$file" "$line"
    separator=', '
done
echo ']}'
