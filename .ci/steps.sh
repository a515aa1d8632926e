# Runs lanes of steps side by side. A step's output is printed in one piece when it ends, and a
# failed step stops nothing, so that one run shows every fault.

STEP_TIMEOUT=20m

step() {
  local name=$1 started=$SECONDS outcome=passed output line
  shift
  output=$(mktemp -p "$results")
  timeout --foreground --kill-after 30s $STEP_TIMEOUT "$@" >"$output" 2>&1 </dev/null || outcome=FAILED
  line=$(printf '%s %4d s  %s' $outcome $((SECONDS - started)) "$name")
  {
    flock 9
    echo "$line" >&9
    printf '\n===== %s\n' "$line"
    cat "$output"
  } 9>>"$results/summary"
}

run_lanes() {
  results=$(mktemp -d)
  trap 'rm -rf "$results"' EXIT
  local lane lanes=() passed failed
  for lane; do
    # Job control gives each lane a process group, so that an interrupt can end all of it.
    set -m
    "$lane" &
    lanes+=($!)
    set +m
  done
  trap 'kill -- "${lanes[@]/#/-}" 2>/dev/null; exit 130' INT TERM
  for lane in "${lanes[@]}"; do wait "$lane"; done

  printf '\n===== Summary after %d s\n' $SECONDS
  cat "$results/summary"
  passed=$(grep -c '^passed' "$results/summary" || true)
  failed=$(grep -c '^FAILED' "$results/summary" || true)
  echo "steps: $passed passed, $failed failed"
  [ "$failed" = 0 ]
}
