package kubegraft

import "kubegraft.io/kubegraft/internal/host"

// Cluster says where a [Resource] is. The zero value is the home cluster, which the host runs against.
// It is reached on first use, so a refusal is the error of that request.
type Cluster host.Cluster

// NamedCluster is a cluster that the operator binds to a kubeconfig under this name.
func NamedCluster(name string) Cluster { return Cluster{Name: name} }

// KubeconfigCluster is the cluster of a kubeconfig that holds its own credentials, in one of its contexts
// or, if that is empty, the current one. It needs [Capabilities].Connect and the operator's network
// grant. No rules apply there, and it has no watches.
func KubeconfigCluster(kubeconfig []byte, context string) Cluster {
	return Cluster{Connect: true, Kubeconfig: string(kubeconfig), Context: context}
}

// String never quotes a kubeconfig.
func (c Cluster) String() string {
	switch {
	case c.Connect:
		return "a kubeconfig's cluster"
	case c.Name != "":
		return "the cluster " + c.Name
	default:
		return "the home cluster"
	}
}
