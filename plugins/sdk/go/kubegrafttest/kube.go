package kubegrafttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"kubegraft.io/kubegraft"
	"kubegraft.io/kubegraft/internal/host"
)

func (c caller) Discover(r host.Request) ([]byte, error) { return bytesOf(c.kube("discover", r)) }
func (c caller) Get(r host.Request) ([]byte, error)      { return bytesOf(c.kube("get", r)) }
func (c caller) Create(r host.Request) ([]byte, error)   { return c.write("create", r) }
func (c caller) Update(r host.Request) ([]byte, error)   { return c.write("update", r) }
func (c caller) Delete(r host.Request) ([]byte, error)   { return c.write("delete", r) }

func (c caller) List(r host.Request) (host.Page, error) {
	reply, err := c.kube("list", r)
	page := host.Page{Next: reply.Page.Next}
	for _, item := range reply.Page.Items {
		page.Items = append(page.Items, item.Base64)
	}
	return page, err
}

func (c caller) Patch(r host.Request) ([]byte, error) {
	switch r.PatchType {
	case host.MergePatch:
		return c.write("patch", r)
	case host.ApplyPatch:
		return c.write("apply", r)
	default:
		return nil, c.fake.fail(errors.New("kubegrafttest does not simulate JSON patches and strategic patches; " +
			"test that on a real control plane, with `kubegraft dev`"))
	}
}

func (c caller) write(verb string, r host.Request) ([]byte, error) {
	// The test may have a clock of its own, as with testing/synctest.
	if _, err := c.fake.send("setTime", time.Now().Unix()); err != nil {
		return nil, err
	}
	object, err := bytesOf(c.kube(verb, r))
	if err != nil || r.Options.DryRun {
		return object, err
	}
	// The cluster may have chosen the name.
	var written struct{ Metadata host.Key }
	err = json.Unmarshal(object, &written)
	c.record(verb, kindOf(r), written.Metadata)
	return object, err
}

// kube takes a verb as [Host.Writes] spells it.
func (c caller) kube(verb string, r host.Request) (response, error) {
	cluster, err := c.cluster(r.Cluster)
	if err != nil {
		return response{}, err
	}
	if _, err := c.fake.send("setPlural", fields{"kind": r.Kind, "plural": r.Kind.Plural}); err != nil {
		return response{}, err
	}
	// Options are plain strings, numbers and booleans, which always encode.
	options, _ := json.Marshal(r.Options)
	arguments := fields{"cluster": cluster, "kind": r.Kind, "key": keyOf(r.Key), "options": blob{options}}
	request := fields{verb: arguments}
	switch verb {
	case "list":
		arguments["namespace"] = r.Key.Namespace
	case "create", "update":
		arguments["object"] = blob{r.Body}
	case "patch", "apply":
		arguments["patch"] = blob{r.Body}
		arguments["how"] = map[string]string{"patch": "merge", "apply": "apply"}[verb]
		request = fields{"patch": arguments}
	}
	if c.isPlugin {
		if _, err := c.fake.send("review", request); err != nil {
			return response{}, err
		}
	}
	if err := c.takeFault(verb, kindOf(r)); err != nil {
		return response{}, err
	}
	return c.call(request)
}

func (c caller) call(request fields) (response, error) {
	switch {
	case c.isWebhook:
		return c.fake.send("callAsWebhook", request)
	case c.isPlugin:
		return c.fake.send("call", request)
	default:
		return c.fake.send("callAsTest", request)
	}
}

func (c caller) cluster(cluster host.Cluster) (any, error) {
	switch {
	case cluster.Connect:
		reply, err := c.call(fields{"connect": fields{
			"kubeconfig": fields{"text": cluster.Kubeconfig},
			"options":    fields{"json": fields{"context": cluster.Context}},
		}})
		return reply.Cluster, err
	case cluster.Name != "":
		return fields{"named": cluster.Name}, nil
	default:
		return "home", nil
	}
}

func (c caller) takeFault(verb, kind string) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	i := slices.IndexFunc(c.faults, func(f fault) bool { return f.verb == verb && f.kind == kind })
	if i < 0 || !c.isPlugin {
		return nil
	}
	err := c.faults[i].err
	c.faults = slices.Delete(c.faults, i, i+1)
	return err
}

func (c caller) record(verb, kind string, key host.Key) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.isPlugin {
		c.writes = append(c.writes, fmt.Sprintf("%s %s %s", verb, kind, kubegraft.Key(key)))
	}
}

func kindOf(r host.Request) string { return path.Join(r.Kind.Name, r.Options.Subresource) }

func keyOf(key host.Key) fields { return fields{"namespace": key.Namespace, "name": key.Name} }

func bytesOf(reply response, err error) ([]byte, error) { return reply.Bytes.Base64, err }
