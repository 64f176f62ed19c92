package kubegrafttest

import (
	"fmt"
	"slices"
)

// SetDiscovery gives the package discovery the JSON at a path, such as "/version" or "/apis/apps/v1". An empty
// document means that the path is not served. Asking for any other fails the test.
func (h *Host) SetDiscovery(path, document string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.discovery[path] = document
}

func (c caller) Discovery(path string) ([]byte, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch document, isSet := c.discovery[path]; {
	case !isSet:
		return nil, c.fake.fail(fmt.Errorf("kubegrafttest has no discovery document at %s; give it one with SetDiscovery", path))
	case document == "":
		return nil, nil
	default:
		return []byte(document), nil
	}
}

type indexedVersion struct{ index, uid, resourceVersion string }

// The fake leaves nothing out of a list, so it points out what would make the real host leave out a match.
func (c caller) Indexed(index, uid, resourceVersion string, values []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	version, values := indexedVersion{index, uid, resourceVersion}, slices.Compact(slices.Sorted(slices.Values(values)))
	if earlier, isKnown := c.indexed[version]; isKnown && !slices.Equal(earlier, values) {
		c.t.Errorf("the index %s gave an unchanged object %q and then %q; each name needs one function of the object", index, earlier, values)
	}
	c.indexed[version] = values
}
