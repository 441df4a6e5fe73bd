#!/usr/bin/env bash
# Usage: program_test.sh WEFT DATA_FOLDER
# Runs each of the program's commands, with or without a GPU.
set -euo pipefail
weft=$(realpath "$1")
data=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export WEFT_CACHE_DIR=$work/cache WEFT_CACHE_DISABLE=0

# expect STATUS PATTERN ARGUMENT...
expect() {
  local wanted=$1 pattern=$2 status=0
  shift 2
  "$weft" "$@" >log 2>&1 || status=$?
  if ((status != wanted)) || ! grep -qE -- "$pattern" log; then
    echo "weft $* gave $status, and not $wanted with /$pattern/:"
    cat log
    exit 1
  fi
}

cat >graph.json <<'EOF'
{"format": "weft.graph", "version": 1, "options": {"allow_tf32": false, "compute_data_type": "f32"},
 "ranges": [{"name": "rows", "min": 1, "max": 4}],
 "nodes": [
  {"input": "x", "type": "f32", "dims": ["rows", 8], "layout": "row_major"},
  {"input": "w", "type": "f32", "dims": [8, 2], "alignment": 256, "layout": "row_major"},
  {"op": "matmul", "operands": {"A": "x", "B": "w"},
   "results": {"C": {"name": "y", "type": "f32", "layout": "row_major"}}}],
 "outputs": ["y"]}
EOF

filled=(--fill x=0.5 --fill w=3 --size rows=3)
expect 0 '^y f32\[3,2\]: min 12.0000, mean 12.0000, max 12.0000$' run graph.json "${filled[@]}" --output x=x.bin
expect 0 'mean 4.0000' run graph.json --size rows=3 --input x=x.bin --fill w=1 --reference
expect 0 '^y f32\[4,2\]: min -' run graph.json
expect 0 'matmul' explain graph.json
expect 0 'rows=8: plan: 3 steps' explain "$data/plan_v1.json"

expect 1 'has 96 bytes, but "x" takes 128' run graph.json --input x=x.bin
expect 1 'no input or output named "z"' run graph.json --fill z=1
expect 1 'rows' run graph.json --size rows=5
expect 1 'cannot read "absent.json"' run absent.json
expect 1 '^weft: x.bin: \$' explain x.bin
echo '{"version": 1}' >bare.json
expect 1 '^weft: bare.json: \$: the key "format" is missing' run bare.json
sed 's/"max": 4/"max": 17592186044416/' graph.json >huge.json
expect 1 'too little memory for the 562949953421312 bytes of "x"' run huge.json
expect 1 'named "a\\x1bb"' run graph.json --fill $'a\eb=1'
expect 2 'not a whole number' run graph.json --size rows=many
expect 2 'must have the form NAME=NUMBER' run graph.json --fill x
expect 2 'Usage' fly
expect 2 'weft: .*fly' fly
expect 2 'weft: .*clear' cache list clear
expect 2 'weft: .*more.json' run graph.json more.json
expect 2 'FILE is required' run
expect 2 'weft: .*all' cache clear all
expect 2 'a command is required'
expect 0 '^weft [0-9]+\.[0-9]+\.[0-9]+$' --version
expect 0 'doctor' --help
expect 0 '--size RANGE=N' run --help
expect 0 '^y f32\[2,2\]' run --size rows=3 --size rows=2 graph.json

# The program has no code for the ops in these files.
for file in custom_graph custom_ranged_graph custom_plan custom_ranged_plan; do
  expect 0 '^output y f32\[2,4\]' explain "$data/$file.json"
  expect 0 '^update .* in a$' explain "$data/$file.json"
  expect 1 'cannot be run without the code of its custom ops "halve", "trade"$' run "$data/$file.json" --reference
  expect 1 'cannot be run without' bench "$data/$file.json"
done
expect 0 'engine: custom halve' explain "$data/custom_plan.json"
expect 0 '^At the largest sizes, quads=2' explain "$data/custom_ranged_graph.json"
expect 0 '^quads=1: plan: ' explain "$data/custom_ranged_plan.json"
expect 1 'takes no --size without' explain "$data/custom_ranged_graph.json" --size quads=1
sed 's/"workspace_size": *0/"workspace_size": -1/' "$data/custom_graph.json" >negative.json
expect 1 'inferred.workspace_size: it must be from 0' explain negative.json

"$weft" cache clear >/dev/null
mkdir -p cache
cp "$data/cache_v1.weft" cache/0123456789abcdef.weft
expect 0 $'\tsubject$' cache list
expect 0 'Removed 1 entries' cache clear
expect 0 '^0 entries' cache

if "$weft" doctor >doctor.txt || ! grep -q '^GPU: MISSING' doctor.txt; then
  expect 0 'Engine generated: builds' doctor
  expect 0 'us for a run' bench graph.json --tuned --constant w --size rows=3 --save plan.json
  expect 0 'mean 12.0000' run plan.json "${filled[@]}"
  expect 0 '^digraph' explain plan.json --dot
  expect 0 'engine: custom halve' explain "$data/custom_graph.json" --save custom.json
  expect 0 'custom halve' explain custom.json --dot
  expect 0 'custom halve' explain "$data/custom_ranged_graph.json" --dot
  expect 1 'cuDNN|GPU: .* here, none in the saved plan' run "$data/plan_v1.json"
else
  expect 1 '^NVRTC: [0-9]' doctor
  expect 1 'GPU|driver' bench graph.json
  echo "skipped: bench and saved plans need a GPU"
fi
