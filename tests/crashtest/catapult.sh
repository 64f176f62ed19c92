#!/bin/sh
# The create and the delete path of the sample, from the plugin's samples folder.
set -eu
case $1 in
create)
    kubectl apply -f home/crds.yaml -f service/crds.yaml -f service/objects.yaml
    kubectl wait --for=condition=Established crd --all
    kubectl apply -f home/objects.yaml
    sed -n '/^apiVersion: kubecarrier/,/^---/p' home/objects.yaml | kubectl apply --server-side --subresource=status -f -
    kubectl wait --timeout=3m --for=create -n tenant-default couchdb/orders
    kubectl patch -n tenant-default couchdb/orders --subresource=status --type=merge -p '{"status": {"phase": "Up"}}'
    kubectl wait --timeout=3m --for=jsonpath=.status.phase=Up couchdbinternal/orders
    ;;
delete)
    kubectl delete --timeout=3m couchdbinternal/orders
    ;;
esac
