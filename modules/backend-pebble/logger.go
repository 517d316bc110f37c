package pebble

import (
	"fmt"
	"log/slog"
	"os"
)

// logger passes Pebble's messages to slog.
type logger struct{ to *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.to.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.to.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return: Pebble calls it, with its locks held and on any
// goroutine, when it cannot tell what is on disk. A full disk is one such case, so
// the process ends with a message and not with a stack trace.
func (l logger) Fatalf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.to.Error("storage failed", "error", message)
	fmt.Fprintf(os.Stderr, "rung: the pebble backend cannot go on; check the disk and its free space, and start the member again: %s\n", message)
	os.Exit(1)
}
