#!/usr/bin/env bash
# The work of action.yml, which sets the variables: verify the plugin on the newest commit of vLLM's
# branch, apply the repairs, move the pin, and open or update the pull request.
set -euo pipefail

bot_name='github-actions[bot]'
bot_email='41898282+github-actions[bot]@users.noreply.github.com'
description=$RUNNER_TEMP/vllm-upgrade.md
edits=$RUNNER_TEMP/vllm-upgrade.patch

fail() {
  echo "::error::$1"
  exit 2
}

# `git:ID` marks the pin in a file that has other ids too, as pyproject.toml may.
ids_in() { grep -oE "$1" -- "$PIN_FILE" | grep -oE '[0-9a-f]{40}' | sort -u; }
pin=$(ids_in '\bgit:[0-9a-f]{40}\b' || ids_in '\b[0-9a-f]{40}\b') || true
[[ $pin =~ ^[0-9a-f]{40}$ ]] || fail "The pin file must hold exactly one commit id of 40 digits."

newest=$(git ls-remote -- "$VLLM_REPO" "refs/heads/$VLLM_BRANCH" | cut -f1)
[[ $newest =~ ^[0-9a-f]{40}$ ]] || fail "vLLM's repository has no branch of that name."
echo "commit=$newest" >>"$GITHUB_OUTPUT"
if [[ $newest == "$pin" ]]; then
  echo "broken=false" >>"$GITHUB_OUTPUT"
  echo "The pin is at vLLM's newest commit."
  exit 0
fi

read -ra flags <<<"${ARGUMENTS//$'\n'/ }"
repair=(--diff "$edits")
[[ -z $OVERLAY ]] || repair=("--fix=$OVERLAY")
rm -f "$edits" "$description"
broken=false
hpu-patches verify --since "git:$pin" --vllm "git:$newest" "--vllm-repo=$VLLM_REPO" \
  --format markdown "${repair[@]}" "${flags[@]}" >"$description" || broken=true
[[ -s $description ]] || fail "hpu-patches verify did not finish. Its message is above."
echo "broken=$broken" >>"$GITHUB_OUTPUT"
cat "$description" >>"$GITHUB_STEP_SUMMARY"

# Each pin has its own branch. Once a person has pushed to it, it is theirs.
branch=vllm-upgrade/from-${pin:0:10}
pushed=$(git ls-remote origin "refs/heads/$branch" | cut -f1)
if [[ -n $pushed ]]; then
  git fetch --quiet --no-tags origin "refs/heads/$branch"
  if [[ $(git log -1 --format=%ce FETCH_HEAD) != "$bot_email" ]]; then
    echo "::notice::Somebody has pushed to $branch, so it was left alone."
    exit 0
  fi
fi

[[ ! -s $edits ]] || git -C "$(git rev-parse --show-toplevel)" apply --index "$edits"
[[ ! -f $OVERLAY ]] || git add -- "$OVERLAY"
sed -i "s/$pin/$newest/g" -- "$PIN_FILE"
git add -- "$PIN_FILE"
title="Move vLLM to ${newest:0:10}"
GIT_AUTHOR_NAME=$bot_name GIT_AUTHOR_EMAIL=$bot_email \
  GIT_COMMITTER_NAME=$bot_name GIT_COMMITTER_EMAIL=$bot_email git commit --quiet --message "$title"
git push --quiet "--force-with-lease=$branch:$pushed" origin "HEAD:refs/heads/$branch"

# A fork can have a branch of the same name.
own='map(select(.isCrossRepository | not))[0].number // empty'
number=$(gh pr list --head "$branch" --state open --json number,isCrossRepository --jq "$own")
if [[ -n $number ]]; then
  gh pr edit "$number" --title "$title" --body-file "$description"
else
  gh pr create --head "$branch" --base "$GITHUB_REF_NAME" --title "$title" --body-file "$description"
fi
