#!/bin/bash
# The steps of a night, which docs/nightly.md explains. Each works in the current folder.
#
#   nightly.sh fetch WORKLOAD                  GitHub's newest baselines -> baseline/WORKLOAD/
#   nightly.sh measure WORKLOAD I/N [FLAG...]  one shard, with its suspects measured twice -> parts/
#   nightly.sh judge WORKLOAD                  parts/ -> out/ and a summary, and moves the baselines
#
# GR00T_BENCH names the binary, BACKEND is device unless it is set, and ACCEPT=true accepts the night.
# SKIPS names the file of cases to leave out.
set -euo pipefail
shopt -s nullglob

if [[ ! ${1:-} =~ ^(fetch|measure|judge)$ || $# -lt 2 || $1 == measure && $# -lt 3 ]]; then
    echo "usage: nightly.sh fetch WORKLOAD | measure WORKLOAD I/N [FLAG...] | judge WORKLOAD" >&2
    exit 2
fi
step=$1 workload=$2
shift 2
bench=${GR00T_BENCH:-gr00t-bench}
backend=${BACKEND:-device}
accept=${ACCEPT:-false}
skips=${SKIPS:-$(dirname "$0")/../.github/nightly-skips.txt}
baseline=baseline/$workload
last_good=$baseline/last-good.json
pinned=$baseline/pinned.json

fetch() {
    mkdir -p "$baseline"
    # A fork's branch may have the same name, so the repository must match too.
    local ours='.workflow_run | .head_branch == env.BRANCH and .head_repository_id == .repository_id'
    local run
    run=$(gh api "repos/{owner}/{repo}/actions/artifacts?name=baseline-$workload&per_page=100" |
        jq "[.artifacts[] | select($ours)] | max_by(.created_at).workflow_run.id // empty")
    [ -z "$run" ] || gh run download "$run" --name "baseline-$workload" --dir "$baseline" || [ "$accept" = true ]
}

# Runs a sweep, and passes a cancel on to it so that it closes the card and saves. A failed case is
# left for `judge`, which knows whether it has been accepted.
sweep() {
    local status=0
    "$bench" "$workload" --backend "$backend" --device-log "logs/device.log" "$@" &
    local child=$!
    trap 'kill -TERM "$child"; wait "$child" || true; exit 130' INT TERM
    wait "$child" || status=$?
    trap - INT TERM
    [ "$status" -le 1 ] || exit "$status"
}

measure() {
    local shard=$1 name=shard-${1%/*}.json skipped=() suspects=() owner id
    shift
    # Without it, every runner on a host would take card 0.
    [ "$backend" != device ] || : "${GR00T_BENCH_DEVICE_ID:?name the card of this runner in its .env}"
    while IFS=$' \t\r' read -r owner id || [ -n "$owner" ]; do
        if [ "${owner#$'\xef\xbb\xbf'}" = "$workload" ]; then skipped+=("--skip=$id"); fi
    done <"$skips"
    mkdir -p parts logs
    sweep "$@" "${skipped[@]}" --shard "$shard" --out "parts/$name"

    [ -e "$last_good" ] || return 0
    "$bench" compare "$last_good" "parts/$name" --pinned "$pinned" --suspects >logs/suspects.txt && return
    mapfile -t suspects <logs/suspects.txt
    [ ${#suspects[@]} -gt 0 ] || return 0
    echo "Measuring ${#suspects[@]} suspects again." >&2
    cp "parts/$name" "logs/first-$name"
    sweep "$@" "${suspects[@]/#/--only=}" --out "logs/second-$name"
    # The second result replaces the first, so a case must be bad twice to fail the night. A fault
    # or a wrong answer that comes and goes is no noise, so a first result that shows one is kept.
    jq --slurpfile second "logs/second-$name" '
        ($second[0] | INDEX(.rows // .results | .[] | objects; .id)) as $again
        | (.rows // .results)[] |= if (objects | .status == "ok" or .status == "inaccurate") // false
            then . as $first | $again[.id] | if .status == $first.status then . else $first end
            else . end' "logs/first-$name" >"parts/$name"
}

# Prints why the run behind these reports fails in itself, and writes them as one report to $1.
failures() {
    local status=0 said
    said=$("$bench" merge "${@:2}" --out "$1" 2>&1) || status=$?
    grep -v '^wrote ' <<<"$said" || true
    [ "$status" -le 1 ]
}

judge() {
    local tonight=out/$workload.json passed=true found known=""
    mkdir -p out "$baseline"
    scratch=$(mktemp -d)
    trap 'rm -r "$scratch"' EXIT
    found=$(failures "$tonight" parts/shard-*.json) || { echo "$found"; exit 1; }
    [ -z "$found" ] || printf '~~~\n%s\n~~~\n\n' "$found"
    [ ! -e "$last_good" ] || known=$(failures "$scratch/known.json" "$last_good")
    if grep '^failed: ' <<<"$found" | grep -vxF -e "$known" >/dev/null; then
        printf 'A failure above has not been accepted.\n\n'
        passed=false
    fi
    if [ -e "$last_good" ]; then
        "$bench" compare "$last_good" "$tonight" --pinned "$pinned" --markdown 2>&1 || passed=false
    else
        echo "There is no baseline to compare with yet."
    fi
    echo
    "$bench" export "$tonight" --format markdown --winners
    "$bench" export "$tonight" --format junit --out "out/$workload.xml"
    "$bench" report "$baseline"/night-*.json "$tonight" --html "out/$workload.html"

    # A night that is unfinished or has no times fails against itself, and cannot be accepted.
    "$bench" compare "$tonight" "$tonight" >"$scratch/said" || { tail -n 1 "$scratch/said"; exit 1; }
    [ "$passed" = true ] || [ "$accept" = true ] || exit 1
    cp "$tonight" "$last_good"
    if [ "$accept" = true ] || [ ! -e "$pinned" ]; then cp "$tonight" "$pinned"; fi
    cp "$tonight" "$baseline/night-$(date -u +%FT%H%M%S).json"
    printf '%s\n' "$baseline"/night-*.json | head -n -7 | xargs -r rm
}

case $step in
    fetch) fetch ;;
    measure) measure "$@" ;;
    judge) judge ;;
esac
