#!/bin/sh
# Lints or tests the SDK, the template and the conformance guests natively: check.sh lint|test
set -eu

sdk=$(cd "$(dirname "$0")/.." && pwd -P)
cd "$sdk/../../.."
template=plugins/templates/js
guest=tests/conformance/js
gadget=tests/conformance/gadget/js

install() {
    cmp -s "$1/package-lock.json" "$1/node_modules/.installed" && return
    npm ci --prefix "$1" --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error
    cp "$1/package-lock.json" "$1/node_modules/.installed"
}

case "${1-}" in
lint)
    install "$sdk/test"
    # For the types of what build.js calls.
    install "$sdk/toolchain"
    PATH=$sdk/test/node_modules/.bin:$PATH
    set -- plugins/sdk/js "$template/src" "$template/test" "$guest/src" "$guest/test" "$gadget/src" "$gadget/test"
    eslint --config "$sdk/test/eslint.config.js" --max-warnings 0 "$@"
    prettier --check --log-level warn --print-width 120 'plugins/sdk/js/**/*.{js,ts}' "$2" "$3" "$4" "$5" "$6" "$7"
    tsc --project "$sdk/test"
    ;;
test)
    export KUBEGRAFT="${KUBEGRAFT:-$PWD/tests/kubegraft.sh}"
    node --test "$sdk"/test/*.test.js
    for project in "$template" "$guest" "$gadget"; do
        (cd "$project" && npm install --no-package-lock --no-audit --no-fund --loglevel=error && npm test)
    done
    ;;
*)
    echo "usage: $0 lint|test" >&2
    exit 2
    ;;
esac
