package logrus

import "io"

// Releases before 1.9.4 have no isTerminal for WASI.
func checkIfTerminal(io.Writer) bool { return false }
