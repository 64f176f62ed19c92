#!/bin/sh
# The create and the delete path of the samples, from the plugin's samples folder. $CA is the Secret of a CA.
set -eu

# Makes an object the owner of its infrastructure, as Cluster API would.
adopt() {
    uid=$(kubectl get "$1/$2" -o 'jsonpath={.metadata.uid}')
    owner="{\"apiVersion\": \"cluster.x-k8s.io/v1beta1\", \"kind\": \"$1\", \"name\": \"$2\", \"uid\": \"$uid\"}"
    kubectl patch "InMemory$1/$2" --type=merge -p "{\"metadata\": {\"ownerReferences\": [$owner]}}"
    kubectl wait --timeout=3m --for=jsonpath=.status.ready=true "InMemory$1/$2"
}

case $1 in
create)
    kubectl apply -f crds.yaml
    kubectl wait --for=condition=Established crd --all
    kubectl apply -f objects.yaml -f machine.yaml
    printf %s "$CA" | kubectl apply -f -
    adopt Cluster sandbox
    kubectl patch cluster/sandbox --subresource=status --type=merge -p '{"status": {"infrastructureReady": true}}'
    adopt Machine sandbox-1
    kubectl wait --timeout=3m --for=condition=Ready inmemorymachine/sandbox-1
    ;;
delete)
    kubectl delete --timeout=3m inmemorymachine/sandbox-1
    kubectl delete --timeout=3m inmemorycluster/sandbox
    ;;
esac
