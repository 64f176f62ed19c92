package kubegrafttest

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"kubegraft.io/kubegraft/internal/host"
)

func (c caller) Load(key string) []byte {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.state[key]
}

func (c caller) Keys(prefix string) []string {
	keys := []string{}
	for _, entry := range c.Scan(prefix) {
		keys = append(keys, entry.Key)
	}
	return keys
}

func (c caller) Scan(prefix string) (entries []host.Entry) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, key := range slices.Sorted(maps.Keys(c.state)) {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, host.Entry{Key: key, Value: c.state[key]})
		}
	}
	return entries
}

func (c caller) Commit(expected, changes []host.Entry) (bool, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if slices.ContainsFunc(expected, func(entry host.Entry) bool { return !bytes.Equal(c.state[entry.Key], entry.Value) }) {
		return false, nil
	}
	for _, entry := range changes {
		if c.state[entry.Key] = entry.Value; entry.Value == nil {
			delete(c.state, entry.Key)
		}
	}
	return true, nil
}

func (c caller) DeletePrefix(prefix string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	maps.DeleteFunc(c.state, func(key string, _ []byte) bool { return strings.HasPrefix(key, prefix) })
}
