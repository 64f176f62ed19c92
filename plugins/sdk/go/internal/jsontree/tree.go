// Package jsontree compares and edits JSON documents without knowing their types.
package jsontree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// Object is a JSON object. Its numbers are [json.Number], so that none passes through a float.
type Object = map[string]any

// Decode is [json.Unmarshal], except that it keeps numbers exact, and that an error names the field
// and not the value, which may be a secret.
func Decode(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(into)
	if mismatch := (*json.UnmarshalTypeError)(nil); errors.As(err, &mismatch) {
		found, _, _ := strings.Cut(mismatch.Value, " ")
		problem := fmt.Sprintf("a JSON %s does not fit the type %s", found, mismatch.Type)
		return errors.New(strings.TrimPrefix(mismatch.Field+": "+problem, ": "))
	}
	return err
}

// Parse decodes an object.
func Parse(data []byte) (Object, error) {
	var object Object
	if err := Decode(data, &object); err != nil {
		return nil, err
	}
	if object == nil {
		return nil, errors.New("the object is nil")
	}
	return object, nil
}

// Of returns the object that a value encodes to.
func Of(value any) (Object, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return Parse(data)
}

// Encode encodes a tree, which unlike any Go value cannot fail.
func Encode(object Object) []byte {
	data, err := json.Marshal(object)
	if err != nil {
		panic(err)
	}
	return data
}

// Child returns the object under a key, and adds it if there is none.
func Child(object Object, key string) Object {
	child, ok := object[key].(Object)
	if !ok {
		child = Object{}
		object[key] = child
	}
	return child
}

// Equal compares two trees.
func Equal(a, b any) bool { return reflect.DeepEqual(a, b) }

// DropNulls removes the null fields at any depth, which is what Go makes of unset maps and pointers.
func DropNulls(tree any) {
	switch tree := tree.(type) {
	case Object:
		for key, value := range tree {
			if value == nil {
				delete(tree, key)
			}
			DropNulls(value)
		}
	case []any:
		for _, item := range tree {
			DropNulls(item)
		}
	}
}
