#!/bin/sh
# Tests the built plugin on a real API server. Run it with: kubegraft dev -- ./e2e.sh
set -eu
cd "$(dirname "$0")"

if [ "$(kubectl config current-context)" != kubegraft-dev ]; then
    echo "this would change a real cluster; run: kubegraft dev -- ./e2e.sh" >&2
    exit 2
fi

sample=samples/starter.yaml
kubectl apply --filename "$sample"
kubectl wait --filename "$sample" --for condition=Ready --timeout 60s

name=$(kubectl get --filename "$sample" --output 'jsonpath={.metadata.name}')
reported=$(kubectl get --filename "$sample" --output 'jsonpath={.status.greeting}')
stored=$(kubectl get configmap "$name" --output 'jsonpath={.data.greeting}')
if [ -z "$stored" ] || [ "$stored" != "$reported" ]; then
    echo "the ConfigMap has '$stored', and the status has '$reported'" >&2
    exit 1
fi
echo "ok: $stored"
