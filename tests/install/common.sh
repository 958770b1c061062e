# For the checks in this folder, which each take BUILD_FOLDER and COMPILER, and work in a scratch folder.
set -euo pipefail
build=$1 compiler=$2
source=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT
cd "$scratch"
export FERRY_CACHE_DIR=$build/tests/cache

fail() { echo "$1" >&2 && exit 1; }
skip() { echo "Skipped: $1" && exit 77; }

# Prints a page's Nth block of code in a language. The manual is the only copy of these.
block() {
  awk -v start="\`\`\`$2" -v n="$3" '/^```$/ { on = 0 } on; $0 == start && ++seen == n { on = 1 }' "$source/$1"
}

# The files must find all that they need, bar the C and C++ runtimes, under the folder.
expect_self_contained() {
  local needed
  needed=$(ldd "${@:2}")
  if grep '=>' <<<"$needed" | grep -vE '^\s*lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s)\.so' | grep -vF "=> $1/"; then
    fail "These libraries are missing, or come from outside $1."
  fi
}
