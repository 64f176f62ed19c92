package main

import (
	_ "embed"
	kubegraftHTTP "net/http"

	kubegraftAdapter "kubegraft.io/kubegraft/controllerruntime"
	kubegraftCache "sigs.k8s.io/controller-runtime/pkg/cache"
	kubegraftAPIUtil "sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	kubegraftLog "sigs.k8s.io/controller-runtime/pkg/log"
	kubegraftManager "sigs.k8s.io/controller-runtime/pkg/manager"
)

//go:embed zz_kubegraft.json
var kubegraftProject []byte

func init() {
	kubegraftHTTP.Adapter = kubegraftAdapter.RoundTrip
	kubegraftManager.Adapter = kubegraftAdapter.NewManager
	kubegraftCache.Adapter = kubegraftAdapter.NewCache
	kubegraftAPIUtil.Adapter = kubegraftAdapter.NewRESTMapper
	kubegraftLog.Adapter = kubegraftAdapter.Logger
	kubegraftAdapter.Register(main, kubegraftProject)
}
