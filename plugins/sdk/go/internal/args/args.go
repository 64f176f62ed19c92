// Package args gives the program a name. A plugin has no arguments, and k8s.io/klog, which every type of
// k8s.io/api brings, reads os.Args[0] while it is initialized.
//
// Of the packages whose imports are ready, Go initializes the first by import path. This one must import
// nothing but os, so that it comes before path/filepath, which klog needs.
package args

import "os"

func init() {
	if len(os.Args) == 0 {
		os.Args = []string{"plugin"}
	}
}
