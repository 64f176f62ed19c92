package log

import "github.com/go-logr/logr"

// Adapter leaves a logger that is set by another init function as it is. Its lines still reach the host, as stderr.
var Adapter = func(logger logr.Logger) logr.Logger { return logger }

func SetLogger(logger logr.Logger) { unadaptedSetLogger(Adapter(logger)) }
