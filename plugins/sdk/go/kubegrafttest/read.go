package kubegrafttest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
	"kubegraft.io/kubegraft/internal/jsontree"
)

type address struct {
	cluster     host.Cluster
	group, kind string
	key         host.Key
}

func addressOf(r host.Request) address {
	return address{r.Cluster, groupOf(r.Kind), r.Kind.Name, r.Key}
}

type stored struct {
	object jsontree.Object
	// applied is what each field manager last applied.
	applied map[string]jsontree.Object
}

func (s *stored) encode(metadataOnly bool) []byte {
	object := maps.Clone(s.object)
	if metadataOnly {
		maps.DeleteFunc(object, func(field string, _ any) bool {
			return field != "apiVersion" && field != "kind" && field != "metadata"
		})
	}
	return jsontree.Encode(object)
}

func (c caller) Discover(r host.Request) ([]byte, error) {
	discovery := kubegraft.Discovery{
		Plural:     r.Kind.Plural,
		Namespaced: true,
		Verbs:      []string{"get", "list", "watch", "create", "update", "patch", "delete"},
	}
	if c.hasStatus(r.Kind) {
		discovery.Subresources = []string{"status"}
	}
	return json.Marshal(discovery)
}

func (c caller) Get(r host.Request) ([]byte, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	found := c.objects[addressOf(r)]
	if err := c.admit("get", r, "get"); err != nil || found == nil {
		return nil, err
	}
	return found.encode(r.Options.MetadataOnly), nil
}

func (c caller) List(r host.Request) (page host.Page, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.admit("list", r, "list"); err != nil {
		return page, err
	}
	selects, err := selection(r.Options)
	if err != nil {
		return page, err
	}
	byKey := func(a, b address) int {
		return cmp.Or(cmp.Compare(a.key.Namespace, b.key.Namespace), cmp.Compare(a.key.Name, b.key.Name))
	}
	// A token names the last key that was sent, so that writes between pages skip and repeat nothing.
	var last address
	if r.Options.Continue != "" {
		if err := json.Unmarshal([]byte(r.Options.Continue), &last.key); err != nil {
			return page, err
		}
	}
	for _, at := range slices.SortedFunc(maps.Keys(c.objects), byKey) {
		wanted := addressOf(r)
		wanted.key = host.Key{Namespace: cmp.Or(r.Key.Namespace, at.key.Namespace), Name: at.key.Name}
		if at != wanted || byKey(at, last) <= 0 || !selects(c.objects[at].object) {
			continue
		}
		if len(page.Items) == cmp.Or(r.Options.Limit, 500) {
			token, err := json.Marshal(last.key)
			page.Next = string(token)
			return page, err
		}
		page.Items, last = append(page.Items, c.objects[at].encode(r.Options.MetadataOnly)), at
	}
	return page, nil
}
