// Package term has what Kubernetes' command-line helpers use of a package that does not compile for WASI.
package term

import (
	"errors"
	"io"
	"os"
)

type (
	State   struct{}
	Winsize struct{ Height, Width uint16 }
)

var errNoTerminal = errors.New("a plugin has no terminal")

func StdStreams() (io.ReadCloser, io.Writer, io.Writer) { return os.Stdin, os.Stdout, os.Stderr }
func GetFdInfo(any) (uintptr, bool)                     { return 0, false }
func IsTerminal(uintptr) bool                           { return false }
func GetWinsize(uintptr) (*Winsize, error)              { return nil, errNoTerminal }
func MakeRaw(uintptr) (*State, error)                   { return nil, errNoTerminal }
func SaveState(uintptr) (*State, error)                 { return nil, errNoTerminal }
func RestoreTerminal(uintptr, *State) error             { return errNoTerminal }
