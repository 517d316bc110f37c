package pebble

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// stallGrace is how long a write may wait for background work that is failing.
const stallGrace = 2 * time.Second

// health remembers the first failure of Pebble's background work. Pebble itself
// would retry for ever, and leave its callers waiting.
type health struct {
	dir    string
	logger *slog.Logger
	once   sync.Once
	failed chan struct{} // closed once cause is set
	cause  error
	// stalled is when the write that waits for room began to, if one does.
	stalled atomic.Pointer[time.Time]
}

func newHealth(dir string, logger *slog.Logger) *health {
	return &health{dir: dir, logger: logger, failed: make(chan struct{})}
}

func (h *health) listener() *pebble.EventListener {
	return &pebble.EventListener{
		BackgroundError: func(err error) {
			if !errors.Is(err, pebble.ErrCancelledCompaction) && !errors.Is(err, errClosing) {
				h.fail(err)
				h.abortIfStalled()
			}
		},
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			h.fail(fmt.Errorf("%s is corrupt; replace this member or restore a backup: %w", info.Path, info.Details))
		},
		WriteStallBegin: func(info pebble.WriteStallBeginInfo) {
			h.logger.Debug("writes wait for the disk", "reason", info.Reason)
			h.stalled.Store(new(time.Now()))
		},
		WriteStallEnd: func() { h.stalled.Store(nil) },
	}
}

func (h *health) fail(err error) {
	h.once.Do(func() {
		h.cause = fmt.Errorf("the pebble backend in %s failed: %w", h.dir, explainFull(err))
		h.logger.Error("storage failed", "error", h.cause)
		close(h.failed)
	})
}

// abortIfStalled ends the process if a write is stuck. Nothing can interrupt that
// write, so its caller would never learn of the failure. Pebble repeats work that
// fails, and each repetition comes here.
func (h *health) abortIfStalled() {
	if since := h.stalled.Load(); since != nil && time.Since(*since) > stallGrace {
		logger{h.logger}.Fatalf("%v", h.cause)
	}
}

// explainDamage names the damaged file, in place of the placeholder that Pebble joins to the error.
func explainDamage(err error) error {
	if err == nil {
		return nil // the search allocates
	}
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		return fmt.Errorf("%s is corrupt: %w", info.Path, info.Details)
	}
	return err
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
