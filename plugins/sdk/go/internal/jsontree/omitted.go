package jsontree

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// omitted stands for a struct that omitzero left out, and holds the same for the structs in it. In JSON that
// looks like a nil pointer, which removes an object, but it clears only the fields that the struct has.
type omitted map[string]any

// unset holds the tree of a zero time, or of a zero struct that is tagged omitempty, which encoding/json ignores.
// Its zeros are written where they change a value, and are not added otherwise.
type unset struct{ tree any }

const zeroTime = "0001-01-01T00:00:00Z"

// Include has a zero struct count as set in the marked tree that a pointer to its parent encodes to.
func Include(parent any, tree Object, name string) error {
	value := reflect.ValueOf(parent).Elem()
	if child, isUnset := tree[name].(unset); isUnset {
		tree[name] = child.tree
	}
	if _, isOmitted := tree[name].(omitted); !isOmitted || value.Kind() != reflect.Struct {
		return nil
	}
	for _, field := range reflect.VisibleFields(value.Type()) {
		if tagged, _, _ := strings.Cut(field.Tag.Get("json"), ","); tagged == name && field.Type.Kind() == reflect.Struct {
			// It was left out, so it is the zero value.
			zero := reflect.New(field.Type)
			child, err := Of(zero.Interface())
			marker{}.mark(zero, child)
			tree[name] = child
			return err
		}
	}
	return nil
}

// MarkOmitted prepares the tree that a value encodes to for [Graft] and [Fill], which need to know of such structs.
func MarkOmitted(value, tree any) { marker{}.mark(reflect.ValueOf(value), tree) }

// MarkZeros is like [MarkOmitted], and counts every field that has its zero value as unset. [Graft] then adds a
// zero only as part of a new object, list item or map entry.
func MarkZeros(value, tree any) { marker{everyZero: true}.mark(reflect.ValueOf(value), tree) }

type marker struct{ everyZero bool }

func (m marker) mark(value reflect.Value, tree any) {
	object, isObject := tree.(Object)
	list, _ := tree.([]any)
	switch kind := value.Kind(); {
	case !value.IsValid() || encodesItself(value.Type()):
	case kind == reflect.Pointer || kind == reflect.Interface:
		m.mark(value.Elem(), tree)
	case kind == reflect.Slice && value.Len() == len(list):
		for i, item := range list {
			m.mark(value.Index(i), item)
		}
	case kind == reflect.Map && value.Type().Key().Kind() == reflect.String:
		for key, item := range value.Seq2() {
			m.mark(item, object[key.String()])
		}
	case kind == reflect.Struct && isObject:
		for i := range value.NumField() {
			m.markField(value.Type().Field(i), value.Field(i), object)
		}
	}
}

func (m marker) markField(field reflect.StructField, value reflect.Value, object Object) {
	name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
	if name == "" && field.Anonymous {
		m.mark(value, object)
		return
	}
	if name == "-" || !field.IsExported() {
		return
	}
	name = cmp.Or(name, field.Name)
	if child, ok := object[name]; ok {
		m.mark(value, child)
		isOptional := child == zeroTime || slices.Contains(strings.Split(options, ","), "omitempty")
		if (m.everyZero || isOptional && child != nil && value.Kind() == reflect.Struct) && value.IsZero() {
			object[name] = unset{child}
		}
	} else if value.Kind() == reflect.Struct && !encodesItself(value.Type()) {
		inner := Object{}
		m.mark(value, inner)
		object[name] = omitted(inner)
	}
}

func encodesItself(t reflect.Type) bool {
	t = reflect.PointerTo(t)
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// unmarked copies a tree without its marks.
func unmarked(tree any) any {
	switch tree := tree.(type) {
	case unset:
		return unmarked(tree.tree)
	case Object:
		object := Object{}
		for key, value := range tree {
			if _, isMark := value.(omitted); !isMark {
				object[key] = unmarked(value)
			}
		}
		return object
	case []any:
		list := make([]any, len(tree))
		for i, item := range tree {
			list[i] = unmarked(item)
		}
		return list
	}
	return tree
}

// isSet is false for the marks.
func isSet(tree any) bool {
	switch tree.(type) {
	case omitted, unset:
		return false
	}
	return true
}

// unwrapped returns the tree that is marked as unset, or any other as it is.
func unwrapped(tree any) any {
	if mark, isUnset := tree.(unset); isUnset {
		return mark.tree
	}
	return tree
}
