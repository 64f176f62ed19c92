// Package kubegraft turns a Go program into a Kubernetes controller that the kubegraft host runs as a
// WebAssembly plugin. The host watches, caches, queues and retries; the plugin says what it needs in a
// [Manifest], and reconciles one [Key] at a time.
//
// Start from [Register]. A [Resource] reads and writes objects, which are ordinary structs with json
// tags. A [Webhook] defaults or validates them before they are stored. Log with log/slog.
//
// The package builds on any platform, so `go test` can run a plugin's handlers against the in-memory
// host of [kubegraft.io/kubegraft/kubegrafttest].
package kubegraft
