vcluster:
  image: example.invalid/k3s
syncer:
  image: example.invalid/syncer
  extraArgs: []
openshift:
  enable: false
securityContext:
  allowPrivilegeEscalation: false
  # Root, unless a null deletes these.
  runAsUser: 0
  runAsGroup: 0
