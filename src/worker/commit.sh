# Runs in the sandbox after a turn. Commits what is uncommitted in the repository $1, puts the result on the branch
# $2, and prints a bundle of all that follows the base $3: nothing, if nothing does.
set -eu
folder=$1 branch=refs/heads/$2 base=$3 config=$4 message=$5
fail() {
    echo "$1" >&2
    exit 1
}

cd "$folder" 2>/dev/null && [ -d .git ] || fail "its .git folder is gone"
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_NO_REPLACE_OBJECTS=1
export GIT_CONFIG_COUNT=4
export GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=/dev/null
export GIT_CONFIG_KEY_1=core.fsmonitor GIT_CONFIG_VALUE_1=false
export GIT_CONFIG_KEY_2=maintenance.auto GIT_CONFIG_VALUE_2=false
export GIT_CONFIG_KEY_3=gc.auto GIT_CONFIG_VALUE_3=0

# The agent's settings end with its turn, and so do the locks of any git that was killed with it.
rm -f .git/config .git/*.lock ".git/$branch.lock"
printf %s "$config" >.git/config

git add --all
if ! git diff --cached --quiet; then
    git commit --quiet --message "$message" >&2
fi
head=$(git rev-parse --verify 'HEAD^{commit}')
git update-ref "$branch" "$head"
git symbolic-ref HEAD "$branch"

[ "$head" != "$base" ] || exit 0
git merge-base --is-ancestor "$base" "$head" || fail "HEAD does not descend from the base, $base"
exec git bundle create --quiet - "$base..$branch"
