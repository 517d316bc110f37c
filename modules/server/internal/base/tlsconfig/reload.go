package tlsconfig

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const maxFileSize = 32 << 20

// watched is a value parsed from files. It compares contents, not times, so it
// follows swapped symlinks and writes within one tick of the clock.
type watched[T any] struct {
	paths  []string
	parse  func(contents [][]byte) (T, error)
	logger *slog.Logger

	mu        sync.Mutex
	contents  [][]byte // those behind value
	value     T
	complaint string // the last failure logged, so that each is logged once
}

// watch parses the files now, and returns a function that gives their latest
// good value.
func watch[T any](logger *slog.Logger, parse func([][]byte) (T, error), paths ...string) (func() T, error) {
	w := &watched[T]{paths: paths, parse: parse, logger: logger}
	if _, err := w.refresh(); err != nil {
		return nil, fmt.Errorf("cannot use %s for TLS: %w", strings.Join(paths, " with "), err)
	}
	return w.current, nil
}

func (w *watched[T]) current() T {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed, err := w.refresh()
	if err != nil {
		if w.complaint != err.Error() {
			w.complaint = err.Error()
			w.logger.Warn("cannot reload TLS files; their last good contents stay in use", "files", w.paths, "error", err)
		}
		return w.value
	}
	w.complaint = ""
	if changed {
		w.logger.Info("reloaded TLS files", "files", w.paths)
	}
	return w.value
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
