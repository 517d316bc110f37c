// Package operations remembers what a contract has done to a module, for the message
// of a failure.
package operations

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/onsi/gomega/types"
)

const (
	maxKept = 200_000
	// shownLast of all operations are shown, and before them shownForKey of those on
	// the key that the failure names.
	shownLast, shownForKey = 20, 8
)

// Log is safe for concurrent use.
type Log struct {
	mu      sync.Mutex
	lines   []string
	dropped int
}

// Add notes an operation, unless it repeats the last one.
func (l *Log) Add(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) == maxKept {
		l.lines, l.dropped = slices.Delete(l.lines, 0, maxKept/2), l.dropped+maxKept/2
	}
	if len(l.lines) == 0 || l.lines[len(l.lines)-1] != line {
		l.lines = append(l.lines, line)
	}
}

var firstQuoted = regexp.MustCompile(`"(\\.|[^"\\])+"`)

// Explaining returns a handler that adds the operations to each failure.
func (l *Log) Explaining(fail types.GomegaFailHandler) types.GomegaFailHandler {
	return func(message string, skip ...int) {
		fail(message+l.describe(firstQuoted.FindString(message)), 1+append(skip, 0)[0])
	}
}

func (l *Log) describe(key string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var shown []string
	for i, line := range slices.Backward(l.lines) {
		if len(shown) < shownLast || len(shown) < shownLast+shownForKey && key != "" && strings.Contains(line, key) {
			shown = append(shown, fmt.Sprintf("\n%7d  %s", l.dropped+i+1, line))
		}
	}
	slices.Reverse(shown)
	return "\nThe operations that led to it:" + strings.Join(shown, "")
}
