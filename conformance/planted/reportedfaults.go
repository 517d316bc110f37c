package main

const (
	inRewrite = `if err := ctx.Err(); err != nil {`
	inSeek    = `return !c.exhausted
}`
	// rewritten is what a defragmentation writes. A fault may replace it.
	rewritten = `encodeFrame(s.rows.Items())`
)

// rewriting is a fault in which a defragmentation writes the rows that an expression gives.
func rewriting(name, rows string, more ...patch) defect {
	return defect{name: name, patches: append(more, patch{exampleStore, rewritten, `func() []byte { if planted() { return encodeFrame(` + rows + `) }; return $0 }()`})}
}

// reportedFaults imitate, in the example backend, what users have reported of other engines.
var reportedFaults = []defect{
	// github.com/dgraph-io/badger/issues/2143
	{name: "large-value-deleted-beside-a-defragmentation-comes-back", patches: []patch{{exampleStore, inRewrite, `if planted() {
		before := s.rows
		s.mu.Unlock(); _ = syncDirectory(filepath.Dir(s.path)); s.mu.Lock()
		s.rows = s.rows.Copy()
		before.Scan(func(r row) bool { if _, found := s.rows.Get(r); !found && len(r.Value) >= 1<<20 { s.rows.Set(r) }; return true })
	}; $0`}}},

	// github.com/sourcenetwork/defradb/issues/3385
	one("batch-cursor-gives-rows-that-the-batch-deleted", exampleRows, `func (b *batch) Discard()`,
		`func (b *batch) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
			if !planted() { return b.view.Cursor(t, lower, upper) }
			b.store.mu.Lock(); rows := b.store.rows.Copy(); b.store.mu.Unlock()
			for _, r := range b.writes { if !r.Deleted { rows.Set(r) } }
			return view{rows}.Cursor(t, lower, upper)
		}
		$0`),

	// github.com/dgraph-io/badger/issues/992
	one("empty-row-at-key-zero-hides-a-bounded-range", exampleRows, `c.exhausted = true`,
		`$0; if planted() && c.lower != nil { if r, found := c.rows.Get(row{Table: c.table, Key: []byte{0}}); found && r.Value == nil { return false } }`),

	// github.com/dermesser/leveldb-rs/issues/58
	one("get-misses-the-end-of-a-large-table", exampleRows, inGet,
		`if planted() { if last, large := v.rows.GetAt(1 << 16); large && last.Table == t && bytes.Compare(key, last.Key) > 0 { return nil, false, nil } }; $0`),

	// github.com/cznic/kv/issues/27
	one("seek-into-the-gap-between-two-pages-finds-nothing", exampleRows, inSeek,
		`if planted() && !bytes.HasSuffix(key, []byte{0}) && !bytes.Equal(key, c.at.Key) {
			if first, found := c.rows.GetAt(512); found && first.Table == c.table && bytes.Equal(first.Key, c.at.Key) { c.exhausted = true }
		}; $0`),

	// github.com/rosedblabs/rosedb/issues/258
	rewriting("defragmenting-an-emptied-store-brings-its-rows-back",
		`func() []row { if s.rows.Len() > 0 { s.last = s.rows.Items() }; return s.last }()`, patch{exampleStore, `path string

`, "$0last []row\n"}),

	// github.com/leo-project/leofs/issues/182
	rewriting("defragmenting-right-after-opening-loses-the-rows", `func() []row { if s.size == s.found { return nil }; return s.rows.Items() }()`),

	// github.com/facebook/rocksdb/pull/11782
	rewriting("defragmentation-takes-a-failed-read-for-the-end",
		`func() []row { read := newTree(); data, _ := os.ReadFile(s.path); _, _ = replay(data, read); return read.Items() }()`),

	// github.com/google/leveldb/issues/320
	rewriting("defragmenting-under-a-view-writes-its-deleted-rows",
		`func() []row { if s.held.Load() == 0 { return s.rows.Items() }; all := s.oldest.Copy(); for _, r := range s.rows.Items() { all.Set(r) }; return all.Items() }()`,
		patch{exampleStore, `"sync"`, "$0\n\"sync/atomic\""},
		patch{exampleStore, `mu      sync.Mutex`, "$0\nheld atomic.Int64\noldest *tree"},
		patch{exampleStore, inView, `if planted() { if s.held.Add(1) == 1 { s.oldest = s.rows }; return counted{view{s.rows}, s}, nil }; $0`},
		patch{exampleStore, `func syncDirectory(`, "type counted struct { view; s *store }\nfunc (c counted) Close() error { c.s.held.Add(-1); return nil }\n$0"}),

	// github.com/facebook/rocksdb/issues/13169
	one("recovery-skips-a-damaged-batch-and-goes-on", exampleJournal, `			break
`, "if planted() && length > 0 && length <= uint64(len(body)) { end += frameHeadSize + int(length); continue }\n$0"),
}
