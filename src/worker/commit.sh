# Runs in the sandbox after a turn, on the repository $2.
#
# `save` commits what is uncommitted, puts the result on the branch $3, and prints a bundle of all that follows the
# base $4: nothing, if nothing does. `undo` takes that commit back and leaves the files. It fails if git cannot work.
# The result descends from $7, which others may have built on. A new file of more than $8 MiB is refused.
set -eu
action=$1 folder=$2 branch=refs/heads/$3 base=$4 config=$5 message=$6 floor=$7 most=$8
tab=$(printf '\t')
fail() {
    echo "$1" >&2
    exit 1
}

# Git fails on a file that it cannot read, skips such a folder, and waits for ever on a pipe among its own files.
large=$(find "$folder" -type d ! -perm -500 -exec chmod u+rwx {} \; \
    -o -type f ! -perm -400 -exec chmod u+r {} + \
    -o -type p -path '*/.git*' -exec rm -f {} + \
    -o -type f -size "+$((most * 2048))" -print 2>/dev/null) || :

cd "$folder" 2>/dev/null && [ -d .git ] || fail "its .git folder is gone"
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_NO_REPLACE_OBJECTS=1
export GIT_CONFIG_COUNT=5
export GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=/dev/null
export GIT_CONFIG_KEY_1=core.fsmonitor GIT_CONFIG_VALUE_1=false
export GIT_CONFIG_KEY_2=maintenance.auto GIT_CONFIG_VALUE_2=false
export GIT_CONFIG_KEY_3=gc.auto GIT_CONFIG_VALUE_3=0
export GIT_CONFIG_KEY_4=core.safecrlf GIT_CONFIG_VALUE_4=false

# The agent's settings end with its turn, and so do the locks of any git that was killed with it.
rm -f .git/config .git/*.lock ".git/$branch.lock"
printf %s "$config" >.git/config

if [ "$action" = undo ]; then
    read -r left <.git/left-by-agent
    # A reset would forget a merge that is under way.
    [ ! -e .git/MERGE_HEAD ] || exec git status --porcelain
    exec git reset --quiet "$left" --
fi

# Each line of these lists is `MODE ID<tab>PATH`, with the path as git quotes it.
hash_files() {
    while IFS=$tab read -r _ path; do printf '%s\n' "$path"; done <"$1" | git hash-object --no-filters --stdin-paths
}

# `git add` converts what it reads, so it can change a file that nobody touched. This puts back each file that has the
# bytes that it has in the tree $1, or those that a checkout of that tree writes.
keep_untouched() {
    lists=$(mktemp -d)
    git diff-index --cached --no-renames --diff-filter=M "$1" -- >"$lists/changed"
    [ -s "$lists/changed" ] || return 0
    # A file that is back as it is in the base stays so.
    { echo none && git diff-tree -r --no-renames --diff-filter=M "$1" "$base" --; } >"$lists/back"
    grep -vxFf "$lists/back" "$lists/changed" >"$lists/raw" || :
    while IFS=$tab read -r record path; do
        set -- $record
        case $1$2 in :100???100???) printf '%s %s\t%s\n' "$2" "$3" "$path" && echo "$4" >&3 ;; esac
    done <"$lists/raw" >"$lists/old" 3>"$lists/added"
    [ -s "$lists/old" ] || return 0

    hash_files "$lists/old" >"$lists/found"
    while IFS= read -r entry && read -r added <&3 && read -r found <&4; do
        case $entry in
        ??????" $found$tab"*) printf '%s\n' "$entry" ;;
        *) [ "$added" = "$found" ] || { printf '%s\n' "$entry" >&5 && echo "$found" >&6; } ;;
        esac
    done <"$lists/old" 3<"$lists/added" 4<"$lists/found" >"$lists/same" 5>"$lists/converted" 6>"$lists/actual"

    if [ -s "$lists/converted" ]; then
        GIT_INDEX_FILE=$lists/index git update-index --index-info <"$lists/converted"
        GIT_INDEX_FILE=$lists/index git checkout-index --all --prefix="$lists/fresh/"
        (cd "$lists/fresh" && hash_files ../converted) >"$lists/expected"
        while IFS= read -r entry && read -r actual <&3 && read -r expected <&4; do
            [ "$actual" != "$expected" ] || printf '%s\n' "$entry"
        done <"$lists/converted" 3<"$lists/actual" 4<"$lists/expected" >>"$lists/same"
    fi
    [ ! -s "$lists/same" ] || git update-index --index-info <"$lists/same"
}

# Git trusts no file that is as new as its index, to the second, and `git add` stores each of those again, since it cannot
# touch the mirror's copy. After a large checkout they are thousands. Writing the index marks the ones that did change,
# and as nothing writes files any more, the others can be trusted: so `git add` gets a copy that is dated later.
add_all() {
    git update-index --force-write-index
    rm -rf .git/later-index
    cp .git/index .git/later-index
    touch -t 210001010000 .git/later-index
    GIT_INDEX_FILE=$GIT_DIR/later-index git add --all
    touch .git/later-index
    mv -f .git/later-index .git/index
}

rm -f .git/left-by-agent
left=$(git rev-parse --quiet --verify 'HEAD^{commit}') || fail "HEAD is not a commit"
echo "$left" >.git/left-by-agent

# Staging a file would declare its conflict resolved.
if [ -n "$(git ls-files --unmerged)" ]; then
    unresolved=$(git -c core.quotePath=false diff --name-only --diff-filter=U | while IFS= read -r path; do
        if grep -qs '^<<<<<<< ' "./$path"; then printf '  %s\n' "$path"; fi
    done)
    [ -z "$unresolved" ] || fail "these files still have conflict markers:
$unresolved"
fi

# Git would take many seconds to store a file that can only be refused. One of a size that the base has may have moved.
printf '%s\n' "$large" | while IFS= read -r path; do
    path=${path#"$folder"/}
    if [ -f "$path" ] && [ -n "$(git --literal-pathspecs ls-files --others --modified --exclude-standard -- "$path")" ]; then
        git ls-tree -r -l "$base" | grep -q " $(($(wc -c <"$path")))$tab" ||
            fail "$path is past the limit of a checkpoint, $most MiB"
    fi
done

# An agent puts a file back by staging it. There is no such tree during a conflict.
staged=$(git write-tree 2>/dev/null) || staged=$left
add_all
keep_untouched "$staged"
git diff-tree --quiet "$staged" "$left" -- || keep_untouched "$left"
if [ -e .git/MERGE_HEAD ] || ! git diff --cached --quiet; then
    git commit --quiet --message "$message" >&2
fi
head=$(git rev-parse --verify 'HEAD^{commit}')
# After an amend or a rebase, a merge with work built on the old commits would bring back what was taken out.
if [ "$floor" != "$base" ] && ! git merge-base --is-ancestor "$floor" "$head"; then
    head=$(git commit-tree -p "$head" -p "$floor" -m "Replace the work that was handed in" "$head^{tree}")
fi
git update-ref "$branch" "$head"
git symbolic-ref HEAD "$branch"

[ "$head" != "$base" ] || exit 0
git merge-base --is-ancestor "$base" "$head" || fail "HEAD does not descend from the base, $base"
exec git bundle create --quiet - "$base..$branch"
