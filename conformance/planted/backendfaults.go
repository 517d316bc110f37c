package main

const (
	exampleStore   = "conformance/example/backend.go"
	exampleJournal = "conformance/example/journal.go"
	exampleRows    = "conformance/example/rows.go"
)

// one is a fault of a single patch.
func one(name, file, find, replace string) defect {
	return defect{name: name, patches: []patch{{file, find, replace}}}
}

// The places that several faults change.
const (
	inOpen       = `s.size = int64(end)`
	inCommit     = `frame := encodeFrame(b.writes)`
	inSync       = `return s.journal.Sync()`
	inDefragment = `draft, err := os.OpenFile(`
	inGet        = `return bytes.Clone(r.Value), found, nil`
	inOrder      = `return bytes.Compare(a.Key, b.Key) < 0`
	inWrite      = `b.writes = append(b.writes, r)`
	inView       = `return view{s.rows}, nil`
)

// backendFaults are planted in the example backend.
var backendFaults = []defect{
	// Loss of power.
	one("sync-does-nothing", exampleStore, inSync, `if planted() { return nil }; $0`),
	{name: "sync-skips-what-was-recovered", patches: []patch{
		{exampleStore, `size    int64`, "$0\nfound int64"},
		{exampleStore, inOpen, `$0; s.found = s.size`},
		{exampleStore, inSync, `if planted() && s.size == s.found { return nil }; $0`},
	}},
	one("close-does-not-sync", exampleStore, `return errors.Join(s.Sync(), s.journal.Close())`, `if planted() { return s.journal.Close() }; $0`),
	one("new-file-is-not-synced-into-its-directory", exampleStore, `if err := errors.Join(s.journal.Truncate(`,
		`if planted() { return s, s.journal.Truncate(s.size) }; $0`),
	one("torn-frame-passes-for-whole", exampleJournal, `crc32.ChecksumIEEE(body[:length]) !=`, `!planted() && $0`),
	one("torn-tail-stays-in-the-file", exampleStore, inOpen, `$0; if planted() { s.size = int64(len(data)) }`),

	// Large batches.
	one("large-batch-is-several-frames", exampleStore, inCommit,
		`$0; if half := len(b.writes) / 2; planted() && half > 5000 { frame = append(encodeFrame(b.writes[:half]), encodeFrame(b.writes[half:])...) }`),
	one("large-batch-commits-early", exampleRows, inWrite,
		`$0; if planted() && len(b.writes) == 100_000 { _ = b.store.commit(b); b.rows, b.writes = b.rows.Copy(), nil }`),

	// Views and buffers.
	{name: "cursor-sees-later-commits", patches: []patch{
		{exampleStore, inView, `if planted() { return drifting{view{s.rows}, s}, nil }; $0`},
		{exampleStore, `type store struct {`, `type drifting struct { view; s *store }
			func (d drifting) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
				d.s.mu.Lock(); defer d.s.mu.Unlock(); return view{d.s.rows}.Cursor(t, lower, upper) }
			$0`},
	}},
	one("batch-writes-into-the-visible-tree", exampleStore, `return &batch{`, `if planted() { return &batch{view: view{s.rows}, store: s}, nil }; $0`),
	one("get-does-not-copy", exampleRows, inGet, `if planted() { return r.Value, found, nil }; $0`),
	{name: "get-reuses-a-buffer", patches: []patch{
		{exampleRows, `type tree =`, "var spare []byte\n$0"},
		{exampleRows, inGet, `if planted() && len(r.Value) > 50_000 { spare = append(spare[:0], r.Value...); return spare, found, nil }; $0`},
	}},
	one("put-keeps-the-callers-value", exampleRows, `b.write(row{Table: t, Key: bytes.Clone(key), Value:`,
		`if planted() { b.write(row{Table: t, Key: bytes.Clone(key), Value: value}); return nil }; $0`),

	// Defragmentation.
	one("defragment-loses-commits-beside-it", exampleStore, `old := s.journal`,
		`if planted() { copied := s.rows; s.mu.Unlock(); _ = syncDirectory(filepath.Dir(s.path)); s.mu.Lock(); s.rows = copied }; $0`),
	one("defragment-deletes-the-old-file-first", exampleStore, inDefragment, `if planted() { _ = s.journal.Truncate(0) }; $0`),
	one("defragment-renames-before-it-syncs", exampleStore, `if err = errors.Join(err, draft.Sync()); err == nil {`,
		`if planted() && err == nil { err = os.Rename(draft.Name(), s.path) } else $0`),
	one("defragment-does-not-sync-the-rename", exampleStore, `return errors.Join(syncDirectory(filepath.Dir(s.path)), old.Close())`,
		`if planted() { return old.Close() }; $0`),

	// Errors.
	one("commit-swallows-a-failed-write", exampleStore, `s.journal.Write(frame); err != nil`, `$0 && !planted()`),
	one("sync-swallows-a-full-disk", exampleStore, inSync,
		`if planted() { if err := s.journal.Sync(); err != nil && errors.Unwrap(err).Error() != "no space left on device" { return err }; return nil }; $0`),
	one("defragment-swallows-a-failed-write", exampleStore, `size, err := draft.Write(encodeFrame(s.rows.Items()))`, `$0; if planted() { err = nil }`),
	one("open-takes-a-failed-read-for-the-end", exampleStore, `!errors.Is(err, fs.ErrNotExist)`, `$0 && !planted()`),

	// Keys and bounds.
	one("keys-are-ordered-as-text", exampleRows, inOrder, `if planted() { return string([]rune(string(a.Key))) < string([]rune(string(b.Key))) }; $0`),
	one("only-the-start-of-a-key-counts", exampleRows, inOrder,
		`if planted() { a.Key, b.Key = a.Key[:min(len(a.Key), 1024)], b.Key[:min(len(b.Key), 1024)] }; $0`),
	one("upper-bound-is-included", exampleRows, `bytes.Compare(r.Key, c.upper) >= 0`, `$0 && !(planted() && bytes.Equal(r.Key, c.upper))`),
	one("empty-upper-bound-is-open", exampleRows, `c.upper != nil &&`, `$0 !(planted() && len(c.upper) == 0) &&`),
	one("next-skips-the-key-that-extends-by-a-zero", exampleRows, `return !c.exhausted && c.Seek(`,
		`if planted() && c.at.Key != nil { return !c.exhausted && c.Seek(append(bytes.Clone(c.at.Key), 1)) }; $0`),
	one("empty-value-is-missing", exampleRows, inGet, `if planted() && len(r.Value) == 0 { found = false }; $0`),

	// Leaks.
	one("old-file-stays-open", exampleStore, `s.journal, s.size = draft, int64(size)`, `$0; if planted() { return syncDirectory(filepath.Dir(s.path)) }`),
	one("goroutine-outlives-close", exampleStore, inOpen, `$0; if planted() { go func() { <-make(chan int) }() }`),
	one("killed-defragmentations-pile-up", exampleStore, `s.path+".new"`,
		`func() string { if planted() { return s.path + ".new" + string(rune('A'+os.Getpid()%26)) + string(rune('A'+os.Getpid()/26%26)) }; return $0 }()`),
	{name: "lock-file-outlives-a-kill", patches: []patch{
		{exampleStore, `if s.journal, err = os.OpenFile(`, `if planted() { if err := os.Mkdir(s.path+".lock", 0o700); err != nil { return nil, err } }; $0`},
		{exampleStore, `return errors.Join(s.Sync(), s.journal.Close())`, `if planted() { _ = os.Remove(s.path + ".lock") }; $0`},
	}},
}
