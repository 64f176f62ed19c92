// Package wasm binds wit/controller.wit to the stock Go toolchain, by the component model's canonical
// ABI. Outside WebAssembly it is empty.
//
// Every record of the interface is a run of 32-bit words: a string or a list is an address and a
// length, and a variant is a tag followed by its payload.
package wasm
