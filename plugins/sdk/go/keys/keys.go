// Package keys has the host generate keys that would take seconds in WebAssembly.
package keys

import (
	"context"

	"kubegraft.io/kubegraft/internal/host"
)

// GenerateRSA returns a private key of 2048, 3072 or 4096 bits as PKCS#8 DER, which
// x509.ParsePKCS8PrivateKey reads. The host keeps no copy.
func GenerateRSA(ctx context.Context, bits int) ([]byte, error) {
	return host.From(ctx).GenerateRSA(bits)
}
