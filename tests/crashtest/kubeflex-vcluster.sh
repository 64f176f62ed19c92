#!/bin/sh
# The create and the delete path of the sample, from the plugin's samples folder. It stands in for the
# kubelet and for vcluster's syncer.
set -eu
case $1 in
create)
    kubectl apply -f settings.yaml -f objects.yaml
    kubectl wait --timeout=3m --for=jsonpath=.status.secretRef controlplane/cp1
    config='{"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "my-vcluster", "cluster": {"server": "https://cp1.test"}}]}'
    kubectl create secret generic -n cp1-system vc-vcluster "--from-literal=config=$config"
    kubectl patch -n cp1-system statefulset/vcluster --subresource=status --type=merge \
        -p '{"status": {"replicas": 1, "readyReplicas": 1}}'
    kubectl wait --timeout=3m --for=jsonpath=.status.postCreateHooks.onboard=true controlplane/cp1
    ;;
delete)
    kubectl delete --timeout=3m controlplane/cp1
    ;;
esac
