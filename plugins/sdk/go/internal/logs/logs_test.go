package logs

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"kubegraft.io/kubegraft/internal/host"
)

func TestGroupsBecomePrefixesAndLoggersDoNotShareFields(t *testing.T) {
	var lines []string
	logger := slog.New(NewHandler(func(level Level, message string, fields []host.Pair) {
		lines = append(lines, fmt.Sprint(level, " ", message, " ", fields))
	})).With("a", 1).WithGroup("g")
	first, second := logger.With("b", 2), logger.With("c", 3)
	first.Warn("one", slog.Group("h", "d", 4), slog.Attr{})
	second.Debug("two")
	if want := []string{"2 one [{a 1} {g.b 2} {g.h.d 4}]", "0 two [{a 1} {g.c 3}]"}; !slices.Equal(lines, want) {
		t.Errorf("logged %q", lines)
	}
}

//go:noinline
func explode(entries map[string]int) { entries["a"] = 1 }

func TestABacktraceBeginsWhereThePanicDid(t *testing.T) {
	defer func() {
		_ = recover()
		first, _, _ := strings.Cut(Backtrace(), "\n")
		if !strings.Contains(first, "logs.explode (") || !strings.Contains(first, "logs_test.go:") {
			t.Errorf("it begins with %q", first)
		}
	}()
	explode(nil)
}
