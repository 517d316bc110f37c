package tlsconfig

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const maxFileSize = 32 << 20

// watched is a value parsed from files. It compares contents, not times, so it
// follows swapped symlinks and writes within one tick of the clock.
type watched[T any] struct {
	paths  []string
	parse  func(contents [][]byte) (*T, error)
	logger *slog.Logger

	mu        sync.Mutex
	contents  [][]byte // those behind value
	value     *T
	complaint string    // the last failure logged, so that each is logged once
	broken    time.Time // when the files became unusable; zero while they are good
}

// watch parses the files now.
func watch[T any](logger *slog.Logger, parse func([][]byte) (*T, error), paths ...string) (*watched[T], error) {
	w := &watched[T]{paths: paths, parse: parse, logger: logger}
	if _, err := w.refresh(); err != nil {
		return nil, fmt.Errorf("cannot use %s for TLS: %w", strings.Join(paths, " with "), err)
	}
	return w, nil
}

func watchKeyPair(logger *slog.Logger, certFile, keyFile string) (func() *tls.Certificate, error) {
	w, err := watch(logger, parseKeyPair, certFile, keyFile)
	return func() *tls.Certificate {
		pair, _ := w.current()
		return pair
	}, err
}

// current returns the latest good value, and for how long the files have been
// unusable. Without files the value is nil.
func (w *watched[T]) current() (value *T, unusable time.Duration) {
	if w == nil {
		return nil, 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	changed, err := w.refresh()
	if err != nil {
		if w.broken.IsZero() {
			w.broken = time.Now()
		}
		if w.complaint != err.Error() {
			w.complaint = err.Error()
			w.logger.Warn("cannot reload TLS files; their last good contents stay in use", "files", w.paths, "error", err)
		}
		return w.value, time.Since(w.broken)
	}
	w.complaint, w.broken = "", time.Time{}
	if changed {
		w.logger.Info("reloaded TLS files", "files", w.paths)
	}
	return w.value, 0
}

func (w *watched[T]) refresh() (changed bool, err error) {
	contents := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		if contents[i], err = limit.ReadFile(path, maxFileSize); err != nil {
			return false, err
		}
		contents[i] = bytes.TrimPrefix(contents[i], []byte("\uFEFF"))
	}
	if slices.EqualFunc(contents, w.contents, bytes.Equal) {
		return false, nil
	}
	value, err := w.parse(contents)
	if err != nil {
		return false, err
	}
	w.contents, w.value = contents, value
	return true, nil
}
