apiVersion: v2
name: kubegraft
description: Runs Kubernetes controllers as sandboxed WebAssembly plugins, and swaps them live
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [controller, operator, webassembly]
