// Package objectstoretest has a store for unit tests.
package objectstoretest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

// Memory is an [objectstore.Store] in memory.
type Memory struct {
	mu      sync.Mutex
	objects map[string][]byte
}

// NewMemory returns an empty store.
func NewMemory() *Memory { return &Memory{objects: map[string][]byte{}} }

// Create implements [objectstore.Store].
func (m *Memory) Create(ctx context.Context, name string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, taken := m.objects[name]; taken {
		return objectstore.ErrExists
	}
	m.objects[name] = bytes.Clone(data)
	return nil
}

// Read implements [objectstore.Store].
func (m *Memory) Read(ctx context.Context, name string, limit int64) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	data, found := m.objects[name]
	if !found {
		return nil, objectstore.ErrNotFound
	}
	return bytes.Clone(data[:max(0, min(limit, int64(len(data))))]), nil
}

// List implements [objectstore.Store].
func (m *Memory) List(ctx context.Context, folder string) ([]objectstore.Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if folder != "" {
		folder += "/"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	entries := map[objectstore.Entry]bool{}
	for name, data := range m.objects {
		if rest, within := strings.CutPrefix(name, folder); !within {
			continue
		} else if first, _, deeper := strings.Cut(rest, "/"); deeper {
			entries[objectstore.Entry{Name: first, Folder: true}] = true
		} else {
			entries[objectstore.Entry{Name: first, Size: int64(len(data))}] = true
		}
	}
	return slices.SortedFunc(maps.Keys(entries), func(a, b objectstore.Entry) int { return strings.Compare(a.Name, b.Name) }), nil
}

// Delete implements [objectstore.Store].
func (m *Memory) Delete(ctx context.Context, names []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		delete(m.objects, name)
	}
	return nil
}

// Close implements [objectstore.Store]. The objects stay.
func (*Memory) Close() {}

// Names returns the name of every object, sorted.
func (m *Memory) Names() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.objects))
}

// Overwrite stores an object whether or not it exists, as damage would.
func (m *Memory) Overwrite(name string, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[name] = bytes.Clone(data)
}
