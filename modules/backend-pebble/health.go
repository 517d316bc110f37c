package pebble

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
)

// health remembers the first failure of the disk, or of Pebble's background work.
// Pebble itself would retry for ever, and leave its callers waiting.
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
