#!/usr/bin/env bash
# usage: ./run lint [--fix] [PATH...]
# Checks the whole tree, or the files and folders named: clang-format, clang-tidy and the order of
# the layers for C++, ruff and mypy for Python, shellcheck for scripts, and the links of Markdown
# files. Every finding is an error.
# With --fix, the formatters and ruff first fix what they can.
source "$(dirname "$0")/common.sh"

readonly VENV=.cache/lint-venv

need_python_linters() {
  cmp -s scripts/lint-requirements.txt $VENV/requirements.txt && return
  say "Installing ruff and mypy in $VENV"
  "$PYTHON" -m venv --clear $VENV
  $VENV/bin/pip install --quiet --no-compile --requirement scripts/lint-requirements.txt
  cp scripts/lint-requirements.txt $VENV/requirements.txt
}

# clang-tidy needs each file's flags and the generated protobuf headers, but nothing compiled.
need_compile_commands() {
  local protos=(proto/*.proto)
  cmake --preset asan -B build/lint -DCMAKE_UNITY_BUILD=OFF --log-level=WARNING >/dev/null
  ninja -C build/lint --quiet "${protos[@]/%.proto/.pb.h}" >/dev/null
}

# check TITLE COMMAND...: goes on after a failure, so that one run shows every finding.
check() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

fix=false
paths=()
for argument; do
  if [[ $argument == --fix ]]; then fix=true; else paths+=("$(from_caller "$argument")"); fi
done

cpp=() python=() shell=() markdown=() failed=()
while IFS= read -r -d '' file; do
  [[ -f $file ]] || continue
  case $file in
    *.cc | *.h) cpp+=("$file") ;;
    *.py) python+=("$file") ;;
    *.sh | run | .ci/run | deploy/debian/*) shell+=("$file") ;;
    *.md) markdown+=("$file") ;;
  esac
done < <(git ls-files -z --cached --others --exclude-standard -- "${paths[@]}")
((${#cpp[@]} + ${#python[@]} + ${#shell[@]} + ${#markdown[@]})) ||
  die "found no C++, Python, shell or Markdown file to check"

need_packages build lab test lint
if ((${#markdown[@]})); then
  check links "$PYTHON" scripts/links.py "${markdown[@]}"
fi
if ((${#shell[@]})); then
  check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell[@]}"
fi
if ((${#python[@]})); then
  need_python_linters
  if $fix; then
    $VENV/bin/ruff check --quiet --fix-only "${python[@]}"
    $VENV/bin/ruff format --quiet "${python[@]}"
  fi
  check "ruff format" $VENV/bin/ruff format --check "${python[@]}"
  check "ruff check" $VENV/bin/ruff check --output-format=concise "${python[@]}"
  check mypy $VENV/bin/mypy --python-executable="$PYTHON" "${python[@]}"
fi
if ((${#cpp[@]})); then
  if $fix; then clang-format-19 -i "${cpp[@]}"; fi
  check clang-format clang-format-19 --dry-run --Werror "${cpp[@]}"
  check layers "$PYTHON" scripts/layers.py
  need_compile_commands
  check clang-tidy "$PYTHON" scripts/tidy.py --jobs="$JOBS" build/lint "${cpp[@]}"
fi

((${#failed[@]} == 0)) || die "findings from: $(printf '[%s] ' "${failed[@]}")"
say "No findings"
