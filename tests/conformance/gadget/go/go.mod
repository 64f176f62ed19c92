module gadget

go 1.24

require kubegraft.io/kubegraft v0.0.0

replace kubegraft.io/kubegraft => ../../../../plugins/sdk/go
