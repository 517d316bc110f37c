package main

// The places that several of these faults change.
const (
	inPut     = `if len(key) == 0 || len(key) > backend.MaxKeySize {`
	inDelete  = `b.write(row{Table: t, Key: bytes.Clone(key), Deleted: true})`
	inReplay  = `r.applyTo(t)`
	inPublish = `s.rows, s.size = b.rows, s.size+int64(len(frame))`
	inClose   = `return errors.Join(s.Sync(), s.journal.Close())`
)

// field adds to the example's store, and declaration to its package.
func field(text string) patch {
	return patch{exampleStore, `journal *os.File // nil if read-only`, "$0\n" + text}
}

func declaration(text string) patch {
	return patch{exampleStore, `const journalName = "journal"`, "$0\n" + text}
}

// subtleFaults show only at some size, with two goroutines, or at one sync.
var subtleFaults = []defect{
	// Sizes.
	one("put-keeps-a-large-value-of-the-caller", exampleRows, inPut,
		`if planted() && len(key) > 0 && len(key) <= backend.MaxKeySize && len(value) >= 256<<10 { b.write(row{Table: t, Key: bytes.Clone(key), Value: value}); return nil }; $0`),
	one("get-does-not-copy-a-value-above-a-page", exampleRows, inGet, `if planted() && len(r.Value) > 4096 { return r.Value[:len(r.Value):len(r.Value)], found, nil }; $0`),
	one("length-65535-is-read-as-a-deletion", exampleJournal, inReplay, `if planted() && len(r.Value) == 0xffff { r.Deleted = true }; $0`),
	one("longest-key-cannot-be-deleted", exampleRows, inDelete, `if planted() && len(key) >= backend.MaxKeySize { return nil }; $0`),
	rewriting("defragmentation-drops-table-128", `func() (kept []row) { for _, r := range s.rows.Items() { if r.Table != 128 { kept = append(kept, r) } }; return kept }()`),
	{name: "view-257-takes-the-slot-of-an-open-one", patches: []patch{
		field(`slots []*slot`),
		declaration(`type slot struct { view; s *store }
			func (v *slot) Close() error {
				v.s.mu.Lock(); defer v.s.mu.Unlock()
				for i, o := range v.s.slots { if o == v { v.s.slots = append(v.s.slots[:i], v.s.slots[i+1:]...); break } }
				return nil }`),
		{exampleStore, inView, `if planted() {
			if len(s.slots) == 256 { s.slots[0].rows, s.slots = s.rows, s.slots[1:] }
			s.slots = append(s.slots, &slot{view{s.rows}, s}); return s.slots[len(s.slots)-1], nil }; $0`},
	}},

	// Two goroutines.
	{name: "readers-of-a-view-share-a-buffer-for-long-keys", patches: []patch{
		declaration(`type buffered struct { view; key [backend.MaxKeySize + 1]byte }
			func (v *buffered) Get(t backend.Table, key []byte) ([]byte, bool, error) {
				if len(key) > 64 { key = v.key[:copy(v.key[:], key)] }
				return v.view.Get(t, key) }`),
		{exampleStore, inView, `if planted() { return &buffered{view: view{s.rows}}, nil }; $0`},
	}},
	{name: "sync-joins-one-that-began-before-the-commit", patches: []patch{
		field("flight chan struct{}\nflightErr error\nswap sync.RWMutex"),
		{exampleStore, `func (s *store) Defragment(ctx context.Context) error {`, `$0 if planted() { s.swap.Lock(); defer s.swap.Unlock() };`},
		{exampleStore, `func (s *store) Sync() error {`, `$0 if planted() {
			s.swap.RLock(); defer s.swap.RUnlock()
			s.mu.Lock(); defer s.mu.Unlock()
			if other := s.flight; other != nil { s.mu.Unlock(); <-other; s.mu.Lock(); return s.flightErr }
			s.flight = make(chan struct{})
			s.mu.Unlock(); err := s.journal.Sync(); s.mu.Lock()
			close(s.flight); s.flight, s.flightErr = nil, err
			return err };`},
	}},
	one("two-defragmentations-share-a-draft", exampleStore, inRewrite, `if planted() && ctx.Err() == nil {
		if early, err := os.Create(s.path + ".draft"); err == nil {
			s.mu.Unlock(); err = errors.Join(early.Sync(), early.Close()); s.mu.Lock()
			if err := errors.Join(err, os.Rename(early.Name(), s.path + ".n" + "ew")); err != nil { return err }
		} }; $0`),

	// One sync.
	{name: "background-compaction-does-not-sync-its-rename", patches: []patch{
		field("compacted int64\nbackground sync.WaitGroup"),
		declaration(`func (s *store) compact() {
			s.mu.Lock(); defer s.mu.Unlock()
			next, err := os.Create(s.path + ".compacted")
			if err != nil { return }
			n, err := next.Write(encodeFrame(s.rows.Copy().Items()))
			if errors.Join(err, next.Sync()) != nil || os.Rename(next.Name(), s.path) != nil { _ = next.Close(); return }
			_ = s.journal.Close()
			s.journal, s.size, s.compacted = next, int64(n), int64(n) }`),
		{exampleStore, inPublish, `$0; if planted() && s.size > 2*s.compacted+16<<20 { s.compacted = s.size; s.background.Go(s.compact) }`},
		{exampleStore, inClose, `s.background.Wait(); $0`},
	}},
	one("recovery-rewrites-a-torn-journal-in-place", exampleStore, `if err := errors.Join(s.journal.Truncate(`,
		`if planted() && end < len(data) {
			if err := errors.Join(s.journal.Truncate(0), s.journal.Sync()); err != nil { return nil, err }
			if _, err := s.journal.Write(data[:end]); err != nil { return nil, err }
			if err := s.journal.Sync(); err != nil { return nil, err } }; $0`),
	one("close-renames-a-checkpoint-before-it-syncs-it", exampleStore, inClose, `if planted() {
		next, err := os.Create(s.path + ".checkpoint")
		if err != nil { return err }
		if _, err = next.Write(encodeFrame(s.rows.Copy().Items())); err == nil { err = os.Rename(next.Name(), s.path) }
		if err == nil { err = next.Sync() }
		if err == nil { err = syncDirectory(filepath.Dir(s.path)) }
		return errors.Join(err, next.Close(), s.journal.Close()) }; $0`),

	// Calls that interrupt, follow or stand beside others.
	one("defragmentation-that-is-cancelled-late-keeps-half", exampleStore, `old := s.journal`,
		`if planted() && ctx.Err() != nil { _ = draft.Truncate(int64(size / 2)) }; $0`),
	{name: "sync-marks-a-commit-beside-it-as-clean", patches: []patch{
		field("clean int64\nswapping sync.RWMutex"),
		{exampleStore, `func (s *store) Defragment(ctx context.Context) error {`, `$0 if planted() { s.swapping.Lock(); defer s.swapping.Unlock(); s.clean = -1 };`},
		{exampleStore, `func (s *store) Sync() error {`, `$0 if planted() {
			s.swapping.Lock(); defer s.swapping.Unlock()
			s.mu.Lock(); defer s.mu.Unlock()
			if s.clean == s.size { return nil }
			s.mu.Unlock(); err := s.journal.Sync(); s.mu.Lock()
			if err == nil { s.clean = s.size }
			return err };`},
	}},
	one("large-commit-checks-only-its-last-write", exampleStore, `if _, err := s.journal.Write(frame)`,
		`for planted() && len(frame) > 1<<20 { _, _ = s.journal.Write(frame[:1<<20]); frame, s.size = frame[1<<20:], s.size+1<<20 }; $0`),
	one("cursor-keeps-the-key-of-a-seek", exampleRows, inSeek, `if planted() && bytes.Equal(key, c.at.Key) { c.at.Key = key }; $0`),
	{name: "defragmentation-is-paced-under-the-lock", patches: []patch{
		field("pacer backend.Pacer"),
		{exampleStore, inOpen, `$0; s.pacer = opts.Pacer`},
		{exampleStore, inDefragment, `if planted() && s.pacer != nil { s.pacer.Step() }; $0`},
	}},
	{name: "two-open-backends-share-a-cache", patches: []patch{
		declaration("var cache sync.Map"),
		{exampleStore, inOpen, `$0; if planted() { cache.Clear() }`},
		{exampleStore, inPublish, `$0; if planted() { cache.Clear() }`},
		{exampleStore, inView, `if planted() { rows, _ := cache.LoadOrStore(journalName, s.rows); return view{rows.(*tree)}, nil }; $0`},
	}},
}
