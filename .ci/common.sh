# shellcheck shell=bash
# Sourced by every script here: stops at the first failure, and works from the repository's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv="$PWD/build/venv"
PATH="$venv/bin:$PATH"

# Large C++ files gain nothing from more jobs than cores.
export CMAKE_BUILD_PARALLEL_LEVEL="${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

# Nothing here reads or fills the user's plan cache.
export WEFT_CACHE_DIR="$PWD/build/plan_cache"

heading() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
}

# Every file that is committed or could be, each followed by a NUL.
project_files() {
  git ls-files -z --cached --others --exclude-standard | while IFS= read -r -d '' file; do
    if [[ -e $file ]]; then printf '%s\0' "$file"; fi
  done
}
