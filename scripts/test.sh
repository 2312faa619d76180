#!/usr/bin/env bash
# Runs every check and suite, installing what each needs. Name suites to run only those.
source "$(dirname "$0")/lib.sh"

suites=("$@")
[ $# -gt 0 ] || for path in scripts/suites/*.sh; do suites+=("$(basename "$path" .sh)"); done

left_out=() failed=()
for suite in "${suites[@]}"; do
    echo "== $suite"
    status=0 began=$SECONDS
    bash "scripts/suites/$suite.sh" || status=$?
    echo "== $suite took $((SECONDS - began)) s"
    case $status in
        0) ;;
        "$LEFT_OUT") left_out+=("$suite") ;;
        *) failed+=("$suite") ;;
    esac
done
[ ${#left_out[@]} = 0 ] || echo "Left out: ${left_out[*]}"
[ ${#failed[@]} = 0 ] || { echo "Failed: ${failed[*]}"; exit 1; }
