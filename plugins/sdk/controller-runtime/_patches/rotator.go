package rotator

import "sigs.k8s.io/controller-runtime/pkg/manager"

// AddRotator reports the certificates ready at once, since the host has them.
func AddRotator(_ manager.Manager, rotator *CertRotator) error {
	if rotator.IsReady != nil {
		close(rotator.IsReady)
	}
	return nil
}
