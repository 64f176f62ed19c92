#!/bin/sh
# The create and the delete path of the sample, from the plugin's samples folder. It stands in for the kubelet.
set -eu
case $1 in
create)
    kubectl apply -f clusterversion.yaml -f virtualcluster.yaml
    kubectl wait --timeout=3m --for=jsonpath=.status.clusterNamespace virtualcluster/blue
    root=$(kubectl get virtualcluster/blue -o 'jsonpath={.status.clusterNamespace}')
    kubectl wait --timeout=3m --for=create "namespace/$root"
    for name in etcd apiserver controller-manager; do
        kubectl wait --timeout=3m --for=create -n "$root" "statefulset/$name"
        kubectl patch -n "$root" "statefulset/$name" --subresource=status --type=merge \
            -p '{"status": {"replicas": 1, "readyReplicas": 1}}'
    done
    kubectl wait --timeout=3m --for=jsonpath=.status.phase=Running virtualcluster/blue
    ;;
delete)
    kubectl delete --timeout=3m virtualcluster/blue
    ;;
esac
