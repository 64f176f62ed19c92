package controllerruntime

import (
	"context"
	"errors"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"kubegraft.io/kubegraft/internal/host"
)

// hostCache reads from the host's cache. controller-runtime makes one for each namespace and each set of selectors,
// and combines them itself.
type hostCache struct {
	options   cache.Options
	config    cache.Config
	namespace string
	informers map[informerKey]*informer
}

type informerKey struct {
	kind   schema.GroupVersionKind
	goType reflect.Type
}

// NewCache takes the place of the caches from which cache.New builds its result. It returns nil for another cluster.
func NewCache(restConfig *rest.Config, options cache.Options, config cache.Config, namespace string) cache.Cache {
	if !isHome(restConfig) {
		plugin.refuse("it makes a cache of another cluster at %s, which the sandbox cannot reach", callSite())
		return nil
	}
	if config.LabelSelector == nil {
		config.LabelSelector = labels.Everything()
	}
	if config.FieldSelector == nil {
		config.FieldSelector = fields.Everything()
	}
	return &hostCache{options: options, config: config, namespace: namespace, informers: map[informerKey]*informer{}}
}

func (c *hostCache) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (c *hostCache) WaitForCacheSync(ctx context.Context) bool {
	select {
	case <-plugin.managerStarted:
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *hostCache) informerFor(object runtime.Object, mustExist bool) (*informer, error) {
	kind, err := apiutil.GVKForObject(object, c.options.Scheme)
	if err != nil {
		return nil, err
	}
	key := informerKey{kind, reflect.TypeOf(object)}
	shared.Lock()
	defer shared.Unlock()
	if c.informers[key] == nil {
		if mustExist {
			return nil, &cache.ErrResourceNotCached{GVK: kind}
		}
		c.informers[key] = &informer{cache: c, informerKey: key, indexes: map[string]index{}}
	}
	return c.informers[key], nil
}

func (c *hostCache) GetInformer(ctx context.Context, object client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	informer, err := c.informerFor(object, false)
	if err != nil {
		return nil, err
	}
	controller, _ := ctx.Value(controllerKey{}).(*controller)
	if !plugin.setup.isDone {
		informer.watchFor(controller)
	} else if _, err := c.options.Mapper.RESTMapping(informer.kind.GroupKind(), informer.kind.Version); err != nil {
		// This is how some operators look for an optional CRD.
		return nil, err
	}
	return informerView{informer, controller, ctx.Value(everyReplicaKey{}) != nil}, nil
}

func (c *hostCache) GetInformerForKind(
	ctx context.Context, kind schema.GroupVersionKind, _ ...cache.InformerGetOption,
) (cache.Informer, error) {
	object, err := c.options.Scheme.New(kind)
	if err != nil {
		return nil, err
	}
	return c.GetInformer(ctx, object.(client.Object))
}

func (c *hostCache) RemoveInformer(_ context.Context, object client.Object) error {
	informer, err := c.informerFor(object, false)
	if err == nil {
		shared.Lock()
		defer shared.Unlock()
		informer.isStopped = true
		delete(c.informers, informer.informerKey)
	}
	return err
}

func (c *hostCache) IndexField(ctx context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	view, err := c.GetInformer(ctx, object)
	if err != nil {
		return err
	}
	return view.(informerView).addIndex(field, extract)
}

func (c *hostCache) reader(object runtime.Object) (*informer, error) {
	informer, err := c.informerFor(object, c.options.ReaderFailOnMissingInformer)
	if err == nil && !isClosed(plugin.managerStarted) {
		return nil, &cache.ErrCacheNotStarted{}
	}
	return informer, err
}

func (c *hostCache) Get(_ context.Context, key client.ObjectKey, out client.Object, _ ...client.GetOption) error {
	informer, err := c.reader(out)
	if err != nil {
		return err
	}
	found, err := informer.get(key)
	if err != nil {
		return asAPIError(informer.kind, err)
	}
	if found == nil {
		return apierrors.NewNotFound(schema.GroupResource{Group: informer.kind.Group, Resource: informer.kind.Kind}, key.Name)
	}
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(found).Elem())
	return nil
}

func (c *hostCache) List(_ context.Context, out client.ObjectList, opts ...client.ListOption) error {
	item, err := c.itemOf(out)
	if err != nil {
		return err
	}
	informer, err := c.reader(item)
	if err != nil {
		return err
	}
	options := (&client.ListOptions{}).ApplyOptions(opts)
	if options.Continue != "" {
		return errors.New("a cache cannot continue a list")
	}
	items, err := informer.list(options)
	if err != nil {
		return asAPIError(informer.kind, err)
	}
	return meta.SetList(out, items)
}

func (c *hostCache) itemOf(list client.ObjectList) (runtime.Object, error) {
	kind, err := apiutil.GVKForObject(list, c.options.Scheme)
	if err != nil {
		return nil, err
	}
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	var item runtime.Object
	switch list.(type) {
	case runtime.Unstructured:
		item = &unstructured.Unstructured{}
	case *metav1.PartialObjectMetadataList:
		item = &metav1.PartialObjectMetadata{}
	default:
		return c.options.Scheme.New(kind)
	}
	item.GetObjectKind().SetGroupVersionKind(kind)
	return item, nil
}

// asAPIError gives the host's error the type that a cache's caller tests for.
func asAPIError(kind schema.GroupVersionKind, err error) error {
	var refusal *host.Error
	switch {
	case !errors.As(err, &refusal) || refusal.Code == 0:
		return err
	case refusal.Reason == "KindNotServed":
		return &meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}}
	default:
		return &apierrors.StatusError{ErrStatus: statusOf(refusal)}
	}
}
