package controllerruntime

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// setUpWithin must be less than the host gives `describe`.
const setUpWithin = 30 * time.Second

var errNeedsDiscovery = errors.New("func main waits for discovery that the host has not given it")

// setup is the run of func main as far as the manager's Start, which every instance makes alike.
type setup struct {
	isDone bool
	// asked holds the paths of the discovery documents that it needs.
	asked []string
	reads map[string]read
	// lacksDiscovery says that one of those is unanswered.
	lacksDiscovery bool
	// blocked describes the requests that wait for a cluster.
	blocked []string
	refused []string
	notes   []string
	// paths are those of the webhooks' handlers.
	paths []string
}

// answers are the host's to the manifest's `discovery` and `reads`.
var answers = sync.OnceValue(func() (documents map[string]json.RawMessage) {
	// The variable is unset until the host has answered something.
	_ = json.Unmarshal([]byte(os.Getenv("KUBEGRAFT_DISCOVERY")), &documents)
	return documents
})

// answerTo returns nil for what the cluster does not have.
func (o *operator) answerTo(question string) []byte {
	document, isAnswered := answers()[question]
	if !isAnswered {
		// Any guess could be wrong. The host describes the plugin again once it has the answer.
		o.setup.lacksDiscovery = true
		select {}
	}
	if string(document) == "null" {
		return nil
	}
	return document
}

// refuse reports something that cannot work as it does outside the sandbox.
func (o *operator) refuse(format string, args ...any) error {
	problem := fmt.Sprintf(format, args...)
	if addOnce(&o.setup.refused, problem) && o.setup.isDone {
		hostLog.Error(problem)
		o.runnables.needsTurn = true
	}
	return errors.New(problem)
}

// note tells whoever inspects the plugin how something was adapted.
func (o *operator) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); addOnce(&o.setup.notes, note) && o.setup.isDone {
		hostLog.Warn(note)
	}
}

// addOnce reports whether the text is new.
func addOnce(all *[]string, text string) bool {
	shared.Lock()
	defer shared.Unlock()
	if slices.Contains(*all, text) {
		return false
	}
	*all = append(*all, text)
	return true
}

func (o *operator) refusals() error {
	// Go's network under WASI exists only within the program, so listening succeeds and nobody can connect.
	if site, ok := siteOfGoroutineIn("net.(*fakeNetFD).accept"); ok {
		o.refuse("it listens on a port at %s, where nothing can reach it; turn that off with its args", site)
	}
	if o.setup.isDone {
		o.checkLateWebhooks()
	}
	if len(o.setup.refused) == 0 {
		return nil
	}
	return errors.New(strings.Join(o.setup.refused, "; also, "))
}

func (o *operator) setUp() error {
	returned := make(chan struct{})
	go func() {
		o.main()
		if close(returned); o.setup.isDone {
			// Operators do this in order to be restarted.
			hostLog.Error("func main has returned")
			os.Exit(0)
		}
	}()
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		// A goroutine of main's may be adding controllers and webhooks, however slowly.
		isIdle := runUntilBlocked(setUpWithin - time.Since(began))
		switch {
		case o.setup.lacksDiscovery:
			return errNeedsDiscovery
		case !isIdle && isClosed(o.managerStarted):
			return fmt.Errorf("a goroutine is still busy %s after func main began", setUpWithin)
		case isIdle && isClosed(o.managerStarted):
			return o.finishSetUp()
		case len(o.setup.refused) > 0:
			return o.refusals()
		case isClosed(returned):
			return errors.New("func main has returned without starting a manager; check its args")
		case len(o.setup.blocked) > 0:
			return fmt.Errorf("func main makes the request %s before it starts the manager, when it can only read, and "+
				"no Secret; turn that off with its args, or move it into a Runnable", o.setup.blocked[0])
		case time.Since(began) > setUpWithin:
			site, _ := siteOfGoroutineIn("main.main")
			return fmt.Errorf("func main waits at %s, and has not started a manager in %s", site, setUpWithin)
		}
	}
}

// finishSetUp starts the controllers' sources. A goroutine of main's may be adding controllers meanwhile.
func (o *operator) finishSetUp() error {
	for started := 0; started < len(o.controllers); started++ {
		o.controllers[started].start()
		runUntilBlocked(setUpWithin)
	}
	if o.setup.lacksDiscovery {
		return errNeedsDiscovery
	}
	for _, controller := range o.controllers {
		if !controller.hasWorkers {
			o.refuse("a source of the controller from %s does not start without a cluster, or its kind is not in the scheme",
				controller.site)
		}
	}
	o.checkWebhooks()
	o.runnables.needsTurn = o.runnables.needsTurn || len(o.setup.blocked) > 0
	err := o.refusals()
	o.setup.isDone = true
	return err
}
