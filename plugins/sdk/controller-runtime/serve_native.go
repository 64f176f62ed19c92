//go:build !wasip1

package controllerruntime

import "kubegraft.io/kubegraft/internal/host"

// serve is here so that the package can be checked and tested without the sandbox.
func serve(host.Guest) {}
