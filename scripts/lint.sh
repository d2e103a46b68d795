#!/bin/bash
# Runs the linters on every file of ours. With file names, on those alone.
# SPDX-License-Identifier: GPL-2.0-or-later
set -euo pipefail
cd "$(dirname "$0")/.."

files=("$@")
[ $# -gt 0 ] || mapfile -t files < <(
    find . \( -name .git -o -path ./build \) -prune -o -type f -printf '%P\n' | sort)

c=() python=() typed=() shell=()
for file in "${files[@]}"; do
    case $file in
    *.[ch]) c+=("$file") ;;
    test_*.py | */test_*.py | */conftest.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
    *.sh | configure | .ci/run) shell+=("$file") ;;
    esac
done

status=0
if [ ${#c[@]} -gt 0 ]; then
    printf '%s\n' "${c[@]}" | xargs -P "$(nproc)" -n 8 \
        perl build/source/scripts/checkpatch.pl --no-tree -q --terse -f ||
        status=1
fi
if [ ${#python[@]} -gt 0 ]; then
    build/venv/bin/ruff check -q "${python[@]}" || status=1
    build/venv/bin/ruff format -q --diff "${python[@]}" || status=1
fi
[ ${#typed[@]} -eq 0 ] || build/venv/bin/mypy "${typed[@]}" || status=1
[ ${#shell[@]} -eq 0 ] || shellcheck -x "${shell[@]}" || status=1
exit $status
