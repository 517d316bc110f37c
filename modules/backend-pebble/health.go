package pebble

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
)

// health remembers the first failure of Pebble's background work. Pebble itself
// would retry for ever, and leave its callers waiting.
type health struct {
	dir    string
	logger *slog.Logger
	once   sync.Once
	failed chan struct{} // closed once cause is set
	cause  error
}

func newHealth(dir string, logger *slog.Logger) *health {
	return &health{dir: dir, logger: logger, failed: make(chan struct{})}
}

func (h *health) listener() *pebble.EventListener {
	return &pebble.EventListener{
		BackgroundError: func(err error) {
			if !errors.Is(err, pebble.ErrCancelledCompaction) && !errors.Is(err, errClosing) {
				h.fail(err)
			}
		},
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			h.fail(fmt.Errorf("%s is corrupt; replace this member or restore a backup: %w", info.Path, info.Details))
		},
		WriteStallBegin: func(info pebble.WriteStallBeginInfo) {
			h.logger.Debug("writes wait for the disk", "reason", info.Reason)
		},
	}
}

func (h *health) fail(err error) {
	h.once.Do(func() {
		h.cause = fmt.Errorf("the pebble backend in %s failed: %w", h.dir, explainFull(err))
		h.logger.Error("storage failed", "error", h.cause)
		close(h.failed)
	})
}

func explainFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("the disk is full; free some space and start the member again: %w", err)
	}
	return err
}

func (h *health) err() error {
	select {
	case <-h.failed:
		return h.cause
	default:
		return nil
	}
}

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
