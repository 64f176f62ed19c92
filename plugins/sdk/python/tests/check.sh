#!/bin/sh
# Lints or tests the SDK, the template and the conformance guests natively: check.sh lint|test
set -eu

sdk=$(cd "$(dirname "$0")/.." && pwd -P)
template=$sdk/../../templates/python
guest=$sdk/../../../tests/conformance/python
gadget=$sdk/../../../tests/conformance/gadget/python
tools=${XDG_CACHE_HOME:-$HOME/.cache}/kubegraft/python-checks-$(cksum < "$sdk/tests/requirements.txt" | cut -d ' ' -f 1)

if [ ! -e "$tools/installed" ]; then
    python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --upgrade \
        --target "$tools" -r "$sdk/tests/requirements.txt"
    touch "$tools/installed"
fi
export PATH="$tools/bin:$PATH" PYTHONPATH="$tools" PYTHONPYCACHEPREFIX="$tools/bytecode" RUFF_NO_CACHE=true
cd "$sdk"

case "${1-}" in
lint)
    ruff check .
    for project in "$template" "$guest" "$gadget"; do
        (cd "$project" && ruff check --config "$sdk/pyproject.toml" --extend-ignore D --exclude sdk .)
    done
    ruff format --check --config pyproject.toml . "$template/src" "$template/tests" "$guest/src" "$guest/tests" \
        "$gadget/src" "$gadget/tests"
    # Checking against fresh bindings is what notices a change to the WIT.
    bindings=$(mktemp -d)
    trap 'rm -r "$bindings"' EXIT
    componentize-py --quiet --wit-path wit --world program bindings "$bindings"
    export MYPY_CACHE_DIR="$tools/mypy-cache" MYPYPATH="$bindings"
    python3 -m mypy kubegraft build.py "$guest/src"
    python3 -m mypy "$template/src"
    python3 -m mypy "$gadget/src"
    ;;
test)
    export KUBEGRAFT="${KUBEGRAFT:-$sdk/../../../tests/kubegraft.sh}"
    for project in "$sdk" "$template" "$guest" "$gadget"; do
        (cd "$project" && python3 -m pytest --quiet -p no:cacheprovider)
    done
    ;;
*)
    echo "usage: $0 lint|test" >&2
    exit 2
    ;;
esac
