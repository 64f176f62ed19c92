package controllerruntime

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"kubegraft.io/kubegraft/internal/host"
)

// index is a field index. The host remembers its values for each version of an object, so that a lookup decodes only
// the objects that match and those that have changed.
type index struct {
	name    string
	extract client.IndexerFunc
}

func (i *informer) addIndex(field string, extract client.IndexerFunc) error {
	if _, exists := i.indexes[field]; exists {
		return fmt.Errorf("indexer conflict: %s is indexed already", field)
	}
	i.indexes[field] = index{fmt.Sprint(i.kind, i.goType, field, reflect.ValueOf(extract).Pointer()), extract}
	return nil
}

func (i *informer) isMetadataOnly() bool {
	return i.goType == reflect.TypeFor[*metav1.PartialObjectMetadata]()
}

func (i *informer) decode(document []byte) (client.Object, error) {
	object := reflect.New(i.goType.Elem()).Interface()
	if err := json.Unmarshal(document, object); err != nil {
		return nil, fmt.Errorf("cannot read a %s: %w", i.kind.Kind, err)
	}
	if transform := i.cache.config.Transform; transform != nil {
		var err error
		if object, err = transform(object); err != nil {
			return nil, err
		}
	}
	object.(client.Object).GetObjectKind().SetGroupVersionKind(i.kind)
	return object.(client.Object), nil
}

// request asks for all that the informer would hold of a namespace. It returns false if that is nothing.
func (i *informer) request(namespace string) (host.Request, bool) {
	own, config := i.cache.namespace, i.cache.config
	_, isSelectable := config.LabelSelector.Requirements()
	return host.Request{
		Kind: host.Kind{APIVersion: i.kind.GroupVersion().String(), Name: i.kind.Kind},
		Key:  host.Key{Namespace: cmp.Or(namespace, own)},
		Options: host.Options{
			LabelSelector: config.LabelSelector.String(),
			FieldSelector: config.FieldSelector.String(),
			MetadataOnly:  i.isMetadataOnly(),
		},
	}, isSelectable && (own == "" || namespace == "" || own == namespace)
}

func both(one, other string) string { return strings.Trim(one+","+other, ",") }

// get returns nil if the informer would not hold the object.
func (i *informer) get(key client.ObjectKey) (client.Object, error) {
	request, mayHold := i.request(key.Namespace)
	if !mayHold || key.Name == "" || strings.ContainsAny(key.Name+key.Namespace, "/%") {
		return nil, nil
	}
	call := plugin.currentCall("to get a " + i.kind.Kind)
	var document []byte
	var err error
	if options := &request.Options; options.LabelSelector == "" && options.FieldSelector == "" {
		request.Key = host.Key(key)
		document, err = call.Get(request)
	} else {
		// Unlike a get, a list does not look beyond the selectors.
		options.FieldSelector = both(options.FieldSelector, fields.OneTermEqualSelector("metadata.name", key.Name).String())
		err = eachItem(call, request, func(item []byte) (bool, error) { document = item; return false, nil })
	}
	// A cache has nothing under a key that no object can have, such as one without its namespace.
	if document == nil && (err == nil || errors.Is(err, &host.Error{Code: 400})) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	object, err := i.decode(document)
	if err != nil || (key.Namespace == "" && object.GetNamespace() != "") {
		return nil, err
	}
	return object, nil
}

func (i *informer) list(options *client.ListOptions) ([]runtime.Object, error) {
	request, mayHold := i.request(options.Namespace)
	selector := cmp.Or(options.LabelSelector, labels.Everything())
	if _, isSelectable := selector.Requirements(); !mayHold || !isSelectable {
		return nil, nil
	}
	request.Options.LabelSelector = both(request.Options.LabelSelector, selector.String())
	wanted := cmp.Or(options.FieldSelector, fields.Everything()).Requirements()
	for _, it := range wanted {
		if _, exists := i.indexes[it.Field]; !exists {
			return nil, fmt.Errorf("no index has the name field:%s", it.Field)
		} else if it.Operator == selection.NotEquals {
			return nil, errors.New("a cache can match a field only exactly")
		}
	}
	if len(wanted) > 0 {
		request.Options.Index = host.IndexLookup{Name: i.indexes[wanted[0].Field].name, Value: wanted[0].Value}
	}

	var items []runtime.Object
	call := plugin.currentCall("to list each " + i.kind.Kind)
	err := eachItem(call, request, func(document []byte) (bool, error) {
		object, err := i.decode(document)
		if err != nil {
			return false, err
		}
		for position, it := range wanted {
			index := i.indexes[it.Field]
			values := index.extract(object)
			if position == 0 {
				call.Indexed(index.name, string(object.GetUID()), object.GetResourceVersion(), values)
			}
			if !slices.Contains(values, it.Value) {
				return true, nil
			}
		}
		// The host ignores the namespace of a cluster-scoped kind, and a cache does not.
		if options.Namespace == "" || object.GetNamespace() != "" {
			items = append(items, object)
		}
		return options.Limit <= 0 || int64(len(items)) < options.Limit, nil
	})
	return items, err
}

// eachItem goes through all pages of a list, for as long as visit returns true.
func eachItem(call *call, request host.Request, visit func([]byte) (bool, error)) error {
	for {
		page, err := call.List(request)
		if err != nil {
			return err
		}
		for _, item := range page.Items {
			if goOn, err := visit(item); !goOn || err != nil {
				return err
			}
		}
		if request.Options.Continue = page.Next; page.Next == "" {
			return nil
		}
	}
}
