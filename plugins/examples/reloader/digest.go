package main

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"kubegraft.io/kubegraft"
)

const (
	keyField    = "key"
	keyBytes    = 32
	digestBytes = 12
)

// loadKey returns the key of all digests, and creates it if there is none.
func loadKey(ctx context.Context, at kubegraft.Key) ([]byte, error) {
	holder, err := secrets.Get(ctx, at)
	if kubegraft.IsNotFound(err) {
		key := make([]byte, keyBytes)
		rand.Read(key)
		holder = &secret{
			ObjectMeta: kubegraft.ObjectMeta{Namespace: at.Namespace, Name: at.Name},
			Data:       map[string][]byte{keyField: key},
			Immutable:  true,
		}
		err = secrets.Create(ctx, holder)
	}
	if err != nil {
		return nil, fmt.Errorf("loading the key from Secret %s: %w", at, err)
	}
	if len(holder.Data[keyField]) < keyBytes {
		return nil, fmt.Errorf("the Secret %s needs at least %d bytes in %q; delete it, or set keySecret to another name", at, keyBytes, keyField)
	}
	return holder.Data[keyField], nil
}

// digester makes the digests of one workload. Anyone who can read the workload sees them, so they are keyed.
// They also cover its UID, or someone could have guesses digested for a workload of their own.
type digester struct {
	key []byte
	uid string
}

func (d digester) digest(parts ...string) string {
	mac := hmac.New(sha256.New, d.key)
	for _, part := range append([]string{d.uid}, parts...) {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		mac.Write([]byte(part))
	}
	return hex.EncodeToString(mac.Sum(nil)[:digestBytes])
}

// ofUse covers only the data that a use takes, and the use's name, so that equal values do not show.
func (d digester) ofUse(use use, data map[string][]byte) string {
	parts := []string{"use", use.String()}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if use.key == "" || use.key == key {
			parts = append(parts, key, string(data[key]))
		}
	}
	return d.digest(parts...)
}
