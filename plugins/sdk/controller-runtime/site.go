package controllerruntime

import (
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
)

// ownPrefix begins the paths of the operator's own files, as the build trims them.
var ownPrefix = sync.OnceValue(func() string {
	info, _ := debug.ReadBuildInfo()
	return info.Main.Path + "/"
})

var createdIn = regexp.MustCompile(`\ncreated by .* in (goroutine \d+)\n`)

// stacks returns the traceback of this goroutine, and then any others'.
func stacks(all bool) []string {
	for size := 16 << 10; ; size *= 8 {
		dump := make([]byte, size)
		if length := runtime.Stack(dump, all); length < size {
			return strings.Split(string(dump[:length]), "\n\n")
		}
	}
}

// ownLine returns the innermost place in a traceback that is in the operator's own files, or else "".
func ownLine(stack string) string {
	_, adapter, _, _ := runtime.Caller(0)
	adapter = strings.TrimSuffix(adapter, "controllerruntime/site.go")
	for _, line := range strings.Split(stack, "\n\t")[1:] {
		place := strings.Fields(line)[0]
		if own, ok := strings.CutPrefix(place, ownPrefix()); ok && !strings.HasPrefix(place, adapter) {
			return own
		}
	}
	return ""
}

// siteOf looks at a goroutine, and then at those that have started it, since a library may work in goroutines of its own.
func siteOf(stack string, all []string) string {
	for ownLine(stack) == "" {
		parent := createdIn.FindStringSubmatch(stack)
		stack = ""
		for _, other := range all {
			if parent != nil && strings.HasPrefix(other, parent[1]+" ") {
				stack = other
			}
		}
		if stack == "" {
			return "a place in one of its libraries"
		}
	}
	return ownLine(stack)
}

// callSite returns the file and line from which the operator has come to call this package.
func callSite() string {
	if site := ownLine(stacks(false)[0]); site != "" {
		return site
	}
	all := stacks(true)
	return siteOf(all[0], all)
}

// siteOfGoroutineIn does the same for a goroutine that is in this function.
func siteOfGoroutineIn(function string) (string, bool) {
	all := stacks(true)
	for _, stack := range all {
		if strings.Contains(stack, "\n"+function+"(") {
			return siteOf(stack, all), true
		}
	}
	return "", false
}
