module kubegraft.io/kubegraft

go 1.24
