managementCluster: {group: eu-west-1.provider, version: v1alpha1, kind: CouchDBInternal}
serviceCluster: {group: couchdb.io, version: v1alpha1, kind: CouchDB}
serviceClusterName: eu-west-1
providerNamespace: extreme-cloud
