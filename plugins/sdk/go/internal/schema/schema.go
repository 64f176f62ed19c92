// Package schema derives the JSON Schema of a plugin's config from its Go type.
package schema

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Schema is a JSON Schema.
type Schema = map[string]any

// Of describes the type of defaults, and gives each of its fields that is set as a default.
func Of(defaults any) (Schema, error) {
	value := reflect.ValueOf(defaults)
	if value.Kind() != reflect.Struct {
		return nil, fmt.Errorf("the config must be a struct, and is a %T", defaults)
	}
	return describe(value, nil)
}

// describe takes the types that enclose the value, to notice one that holds itself.
func describe(value reflect.Value, enclosing []reflect.Type) (Schema, error) {
	t := value.Type()
	if slices.Contains(enclosing, t) {
		return nil, fmt.Errorf("%s holds itself, which a config cannot", t)
	}
	enclosing = append(enclosing, t)
	switch reflect.New(t).Interface().(type) {
	case *time.Duration:
		return nil, fmt.Errorf("a %s is nanoseconds in JSON; use kubegraft.Duration", t)
	case json.Unmarshaler:
		return Schema{}, nil
	case encoding.TextUnmarshaler, *[]byte:
		return Schema{"type": "string"}, nil
	}

	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return Schema{"type": "boolean"}, nil
	case kind == reflect.String:
		return Schema{"type": "string"}, nil
	case value.CanInt():
		return Schema{"type": "integer"}, nil
	case value.CanUint():
		return Schema{"type": "integer", "minimum": 0}, nil
	case value.CanFloat():
		return Schema{"type": "number"}, nil
	case kind == reflect.Interface:
		return Schema{}, nil
	case kind == reflect.Pointer:
		return describe(reflect.Zero(t.Elem()), enclosing)
	case kind == reflect.Slice || kind == reflect.Array:
		items, err := describe(reflect.Zero(t.Elem()), enclosing)
		return Schema{"type": "array", "items": items}, err
	case kind == reflect.Map:
		values, err := describe(reflect.Zero(t.Elem()), enclosing)
		return Schema{"type": "object", "additionalProperties": values}, err
	case kind == reflect.Struct:
		return describeStruct(value, enclosing)
	default:
		return nil, fmt.Errorf("a %s cannot come from JSON", t)
	}
}

// describeStruct closes the object, so that a misspelt key is an error.
func describeStruct(value reflect.Value, enclosing []reflect.Type) (Schema, error) {
	own, properties, required := Schema{}, Schema{}, []string{}
	for i := range value.NumField() {
		field, fieldValue := value.Type().Field(i), value.Field(i)
		tag := field.Tag.Get("json")
		if tag == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		property, err := describe(fieldValue, enclosing)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", field.Name, err)
		}
		name, options, _ := strings.Cut(tag, ",")
		if inner, isStruct := property["properties"].(Schema); isStruct && field.Anonymous && name == "" {
			maps.Copy(properties, inner)
			required = append(required, property["required"].([]string)...)
			continue
		}
		if slices.Contains(strings.Split(options, ","), "string") {
			property = Schema{"type": "string"}
		}
		name = cmp.Or(name, field.Name)
		own[name] = annotate(property, field.Tag, fieldValue)
		if field.Tag.Get("required") == "true" {
			required = append(required, name)
		}
	}
	maps.Copy(properties, own)
	return Schema{"type": "object", "properties": properties, "required": required, "additionalProperties": false}, nil
}

func annotate(property Schema, tag reflect.StructTag, value reflect.Value) Schema {
	if description := tag.Get("description"); description != "" {
		property["description"] = description
	}
	if choices := tag.Get("enum"); choices != "" {
		property["enum"] = strings.Split(choices, ",")
	}
	if _, isStruct := property["properties"]; !isStruct && !value.IsZero() && value.CanInterface() {
		property["default"] = value.Interface()
	}
	return property
}
