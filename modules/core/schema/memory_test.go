package schema_test

import (
	"bytes"
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
)

type address struct {
	table backend.Table
	key   string
}

// memory is the part of a backend that this package uses. It is its own batch.
type memory struct {
	backend.Backend
	rows map[address]string
}

func newMemory() *memory { return &memory{rows: map[address]string{}} }

func (m *memory) Batch() (backend.Batch, error) { return m, nil }
func (m *memory) Sync() error                   { return nil }
func (m *memory) Commit() error                 { return nil }
func (m *memory) Discard()                      {}

func (m *memory) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	value, found := m.rows[address{t, string(key)}]
	return []byte(value), found, nil
}

func (m *memory) Put(t backend.Table, key, value []byte) error {
	m.rows[address{t, string(key)}] = string(value)
	return nil
}

func (m *memory) Delete(t backend.Table, key []byte) error {
	delete(m.rows, address{t, string(key)})
	return nil
}

func (m *memory) table(t backend.Table) map[string]string {
	rows := map[string]string{}
	for at, value := range m.rows {
		if at.table == t {
			rows[at.key] = value
		}
	}
	return rows
}

func (m *memory) Cursor(t backend.Table, lower, _ []byte) backend.Cursor {
	rows := m.table(t)
	maps.DeleteFunc(rows, func(key, _ string) bool { return bytes.Compare([]byte(key), lower) < 0 })
	return &memoryCursor{rows: rows, keys: append([]string{""}, slices.Sorted(maps.Keys(rows))...)}
}

type memoryCursor struct {
	backend.Cursor
	rows map[string]string
	keys []string
}

func (c *memoryCursor) Next() bool {
	c.keys = c.keys[1:]
	return len(c.keys) > 0
}

func (c *memoryCursor) Key() []byte   { return []byte(c.keys[0]) }
func (c *memoryCursor) Value() []byte { return []byte(c.rows[c.keys[0]]) }
func (c *memoryCursor) Close() error  { return nil }
