// Package logs turns log/slog records and panics into the host's log entries.
package logs

import (
	"context"
	"log/slog"
	"slices"

	"kubegraft.io/kubegraft/internal/host"
)

// Level has the order of the WIT's enum.
type Level uint32

// The host's levels.
const (
	Debug Level = iota
	Info
	Warn
	Error
)

// Sink takes one entry.
type Sink func(level Level, message string, fields []host.Pair)

type handler struct {
	sink   Sink
	prefix string
	fields []host.Pair
}

// NewHandler returns a handler that spells a field in a group as group.name.
func NewHandler(sink Sink) slog.Handler { return handler{sink: sink} }

// Enabled is always true, as the host's own level decides.
func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) Handle(_ context.Context, record slog.Record) error {
	fields := slices.Clip(h.fields)
	for attr := range record.Attrs {
		fields = appendField(fields, h.prefix, attr)
	}
	h.sink(levelOf(record.Level), record.Message, fields)
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.fields = appendField(slices.Clip(h.fields), h.prefix, slog.Attr{Value: slog.GroupValue(attrs...)})
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.prefix = within(h.prefix, name)
	return h
}

func within(prefix, group string) string {
	if group == "" {
		return prefix
	}
	return prefix + group + "."
}

func appendField(fields []host.Pair, prefix string, attr slog.Attr) []host.Pair {
	value := attr.Value.Resolve()
	switch {
	case value.Kind() == slog.KindGroup:
		for _, member := range value.Group() {
			fields = appendField(fields, within(prefix, attr.Key), member)
		}
	case attr.Key != "":
		fields = append(fields, host.Pair{Name: prefix + attr.Key, Value: value.String()})
	}
	return fields
}

func levelOf(level slog.Level) Level {
	switch {
	case level >= slog.LevelError:
		return Error
	case level >= slog.LevelWarn:
		return Warn
	case level >= slog.LevelInfo:
		return Info
	default:
		return Debug
	}
}
