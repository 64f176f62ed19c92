package controllerruntime

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// hostLog is kept from before the operator can set a default of its own.
var hostLog = slog.Default()

func init() { klog.SetLogger(Logger(logr.Discard())) }

// Logger returns a logger that writes to the host's log, and is as verbose as the operator's own.
func Logger(own logr.Logger) logr.Logger { return logr.New(sink{own: own}) }

type sink struct {
	own    logr.Logger
	name   string
	values []any
}

func (sink) Init(logr.RuntimeInfo) {}

// Enabled leaves out what main says while it sets up, which every instance would repeat.
func (s sink) Enabled(level int) bool {
	return plugin.setup.isDone && (level == 0 || s.own.V(level).Enabled())
}

func (s sink) Info(level int, message string, values ...any) {
	if level > 0 {
		s.write(slog.LevelDebug, message, values)
	} else {
		s.write(slog.LevelInfo, message, values)
	}
}

// Error has the cause in the message, which the host quotes if the program then exits.
func (s sink) Error(err error, message string, values ...any) {
	if err != nil {
		message += ": " + err.Error()
	}
	// The host reports the failure of a reconcile that it has asked for.
	isReported := strings.HasPrefix(message, "Reconciler error") && slices.ContainsFunc(plugin.controllers, isRunning)
	// rest.InClusterConfig goes on without a CA, which is what leads its requests to the host.
	if !isReported && !strings.HasPrefix(message, "Expected to load root CA config") {
		s.write(slog.LevelError, message, values)
	}
}

func isRunning(controller *controller) bool { return controller.running != nil }

func (s sink) write(level slog.Level, message string, values []any) {
	values = slices.Concat(s.values, values)
	for index, value := range values {
		if marshaler, ok := value.(logr.Marshaler); ok {
			if _, isText := value.(fmt.Stringer); !isText {
				values[index] = marshaler.MarshalLog()
			}
		}
	}
	if s.name != "" {
		values = append(values, "logger", s.name)
	}
	hostLog.Log(context.Background(), level, message, values...)
}

func (s sink) WithValues(values ...any) logr.LogSink {
	s.values = slices.Concat(s.values, values)
	return s
}

func (s sink) WithName(name string) logr.LogSink {
	s.name = strings.TrimPrefix(s.name+"."+name, ".")
	return s
}

// panicError must be called while the panic is under way.
func panicError(cause any) error { return fmt.Errorf("panic at %s: %v", callSite(), cause) }
