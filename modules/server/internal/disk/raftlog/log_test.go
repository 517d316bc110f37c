package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

// small options make a short log span segments and outgrow its tail.
var small = Options{segmentSize: 4 << 10, tailSize: 2 << 10}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func open(t testing.TB, dir string, opts Options) *Log {
	t.Helper()
	l, err := Open(dir, opts)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// records returns n records whose data depends on their index and term.
func records(first consensus.Index, n int, term consensus.Term, size int) []consensus.Record {
	made := make([]consensus.Record, n)
	for i := range made {
		index := first + consensus.Index(i)
		made[i] = consensus.Record{Index: index, Term: term, Kind: consensus.Kind(index % 3)}
		if size > 0 {
			made[i].Data = bytes.Repeat(fmt.Appendf(nil, "%d/%d ", index, term), size)[:size]
		}
	}
	return made
}

// content is all that can be read from a log.
type content struct {
	hard     consensus.HardState
	base     consensus.Index
	baseTerm consensus.Term
	records  []consensus.Record
}

func (c content) last() consensus.Index { return c.base + consensus.Index(len(c.records)) }

func (c content) equal(other content) bool {
	return c.hard == other.hard && c.base == other.base && c.baseTerm == other.baseTerm &&
		slices.EqualFunc(c.records, other.records, func(a, b consensus.Record) bool { return reflect.DeepEqual(a, b) })
}

func (c content) String() string {
	return fmt.Sprintf("(%d@%d, %d] %+v", c.base, c.baseTerm, c.last(), c.hard)
}

func read(t testing.TB, l *Log) content {
	t.Helper()
	bounds := l.Bounds()
	c := content{hard: l.HardState(), base: bounds.Base}
	var err error
	c.baseTerm, err = l.Term(bounds.Base)
	must(t, err)
	c.records, err = l.Records(bounds.Base+1, bounds.Last+1, math.MaxInt)
	must(t, err)
	for i, r := range c.records {
		if term, err := l.Term(r.Index); err != nil || term != r.Term || r.Index != c.base+1+consensus.Index(i) {
			t.Fatalf("record %d after %d has index %d and term %d; Term gives %d, %v", i, c.base, r.Index, r.Term, term, err)
		}
	}
	return c
}

func wantContent(t *testing.T, l *Log, want content) {
	t.Helper()
	if got := read(t, l); !got.equal(want) {
		t.Fatalf("the log holds %v, want %v", got, want)
	}
}

// mutate makes one random write that needs no disk, to l and to its model.
func mutate(t *testing.T, random *rand.Rand, l *Log, c *content) {
	t.Helper()
	keep := len(c.records)
	if random.IntN(5) == 0 {
		keep -= random.IntN(min(keep, 12) + 1)
		c.hard.Term++
	}
	c.hard.Commit, c.hard.Vote, c.hard.VoteTerm = c.base, consensus.ID(random.Uint64()), c.hard.Term
	must(t, l.SetHardState(c.hard))
	c.records = slices.Clone(c.records[:keep])
	added := records(c.last()+1, random.IntN(5), c.hard.Term, random.IntN(3)*random.IntN(300))
	if len(added) == 0 {
		must(t, l.Truncate(c.last()))
	}
	must(t, l.Append(added))
	c.records = append(c.records, added...)
}

// cutAtRandom compacts or resets l and its model.
func cutAtRandom(t *testing.T, random *rand.Rand, l *Log, c *content) {
	t.Helper()
	if n := random.IntN(len(c.records) + 1); n > 0 && random.IntN(4) > 0 {
		c.base, c.baseTerm, c.records = c.records[n-1].Index, c.records[n-1].Term, c.records[n:]
		must(t, l.Compact(c.base))
		return
	}
	c.base, c.baseTerm, c.records = consensus.Index(random.IntN(int(c.last())+50)), c.hard.Term, nil
	must(t, l.Reset(c.base, c.baseTerm))
}

// hookedFile runs a function in place of each sync, and may refuse writes.
type hookedFile struct {
	host.File
	onSync   func() error
	writeErr error
}

func (d hookedFile) SyncData() error { return d.onSync() }

func (d hookedFile) WriteAt(b []byte, offset int64) (int, error) {
	if d.writeErr != nil {
		return 0, d.writeErr
	}
	return d.File.WriteAt(b, offset)
}

func TestAgreesWithAModel(t *testing.T) {
	for seed := range uint64(3) {
		random, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		l, want := open(t, dir, small), content{}
		for range 500 {
			switch roll := random.IntN(100); {
			case roll < 65:
				mutate(t, random, l, &want)
			case roll < 80:
				must(t, l.Sync())
			case roll < 92:
				// These writes land while a group is in flight.
				s, plain := l.active, l.active.file
				s.file = hookedFile{File: plain, onSync: func() error {
					mutate(t, random, l, &want)
					wantContent(t, l, want)
					return nil
				}}
				must(t, l.Sync())
				s.file = plain
			case roll < 96:
				cutAtRandom(t, random, l, &want)
			default:
				must(t, l.Close())
				l = open(t, dir, small)
			}
			wantContent(t, l, want)
		}
	}
}

func TestRecordsStopsAtMaxBytes(t *testing.T) {
	l := open(t, t.TempDir(), small)
	all := records(1, 100, 1, 100)
	for part := range slices.Chunk(all, 10) {
		must(t, errors.Join(l.Append(part), l.Sync()))
	}
	for from := range consensus.Index(70) {
		for maxBytes, n := range map[int]int{0: 1, 199: 1, 200: 2, 2950: 29, 9999: 30} {
			got, err := l.Records(from+1, from+31, maxBytes)
			if err != nil || !reflect.DeepEqual(got, all[from:int(from)+n]) {
				t.Fatalf("from %d within %d bytes: %d records, %v; want %d", from+1, maxBytes, len(got), err, n)
			}
		}
	}
}

func TestRefusesIndexesOutOfBounds(t *testing.T) {
	l := open(t, t.TempDir(), Options{})
	must(t, errors.Join(l.Reset(10, 2), l.Append(records(11, 5, 3, 1))))
	want := read(t, l)

	_, err := l.Term(9)
	wantError(t, err, consensus.ErrCompacted)
	_, err = l.Term(16)
	wantError(t, err, consensus.ErrUnavailable)
	_, err = l.Records(10, 12, 1)
	wantError(t, err, consensus.ErrCompacted)
	_, err = l.Records(12, 17, 1)
	wantError(t, err, consensus.ErrUnavailable)
	wantError(t, l.Append(records(10, 1, 3, 1)), consensus.ErrCompacted)
	wantError(t, l.Append(records(17, 1, 3, 1)), consensus.ErrUnavailable)
	wantError(t, l.Truncate(9), consensus.ErrCompacted)
	wantError(t, l.Compact(16), consensus.ErrUnavailable)
	if l.Append([]consensus.Record{{Index: 12}, {Index: 14}}) == nil {
		t.Error("records with a gap were accepted")
	}
	must(t, errors.Join(l.Compact(3), l.Truncate(99)))
	wantContent(t, l, want)

	must(t, l.Close())
	wantError(t, l.Append(records(16, 1, 3, 1)), ErrClosed)
	wantError(t, l.Sync(), ErrClosed)
}

func TestCompactionFreesDiskAndMemoryStaysBounded(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, small)
	for part := range slices.Chunk(records(1, 200, 1, 1000), 5) {
		must(t, errors.Join(l.Append(part), l.Sync()))
	}
	if size := l.Size(); size < 200_000 || size > 210_000 || l.tail.bytes > small.tailSize {
		t.Fatalf("Size is %d with %d bytes in memory", size, l.tail.bytes)
	}
	must(t, l.Compact(l.CutPoint(21_000)))
	if found, _ := listSegments(new(copying.Watcher), dir); len(found) != 5 || l.Bounds().Base != 180 || l.Size() > 21_000 {
		t.Fatalf("%d segments, %d bytes and %+v remain", len(found), l.Size(), l.Bounds())
	}
	must(t, l.Compact(200))
	if found, _ := listSegments(new(copying.Watcher), dir); len(found) != 1 || l.Size() != 0 {
		t.Fatalf("%d segments and %d bytes remain", len(found), l.Size())
	}
}

func TestSmallSyncsRarelyGrowTheFile(t *testing.T) {
	dir, syncs := t.TempDir(), 0
	l := open(t, dir, Options{OnSync: func(int, time.Duration) { syncs++ }})
	sizes := map[int64]bool{}
	for part := range slices.Chunk(records(1, 100, 1, 1000), 1) {
		must(t, errors.Join(l.Append(part), l.Sync(), l.Sync()))
		info, err := os.Stat(segmentPath(dir, 1))
		must(t, err)
		sizes[info.Size()] = true
	}
	if syncs != 100 || len(sizes) > 2 || l.active.size > 256<<10 {
		t.Fatalf("%d syncs gave the file the sizes %v", syncs, sizes)
	}
}

func TestReadsRaceWithWritesAndCuts(t *testing.T) {
	l := open(t, t.TempDir(), small)
	var readers sync.WaitGroup
	progress := make(chan struct{}, 2)
	for range 2 {
		readers.Go(func() {
			for range progress {
				bounds := l.Bounds()
				got, err := l.Records(bounds.Base+1, bounds.Last+1, math.MaxInt)
				if errors.Is(err, consensus.ErrCompacted) {
					continue
				}
				if err := errors.Join(err, l.Sync()); err != nil || !slices.EqualFunc(got, records(bounds.Base+1, int(bounds.Last-bounds.Base), 1, 500),
					func(a, b consensus.Record) bool { return bytes.Equal(a.Data, b.Data) }) {
					t.Errorf("read %d records of %+v: %v", len(got), bounds, err)
				}
			}
		})
	}
	defer readers.Wait()
	defer close(progress)
	for part := range slices.Chunk(records(1, 1000, 1, 500), 10) {
		must(t, l.Append(part))
		progress <- struct{}{}
		must(t, l.Compact(max(part[0].Index, 40)-40))
	}
}

func TestAFailedWriteIsFinal(t *testing.T) {
	for name, broken := range map[string]hookedFile{
		"write": {writeErr: syscall.ENOSPC},
		"sync":  {onSync: func() error { return syscall.ENOSPC }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			l := open(t, dir, Options{})
			must(t, errors.Join(l.Append(records(1, 3, 1, 10)), l.Sync()))
			broken.File, l.active.file = l.active.file, &broken
			must(t, l.Append(records(4, 1, 1, 10)))
			err := l.Sync()
			if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), dir+" is full") {
				t.Fatalf("got %v", err)
			}
			l.active.file = broken.File
			for _, err := range []error{l.Sync(), l.Append(records(5, 1, 1, 10)), l.Compact(1), l.Close()} {
				wantError(t, err, syscall.ENOSPC)
			}
			if last := open(t, dir, Options{}).Bounds().Last; last < 3 {
				t.Fatalf("the log ends at %d", last)
			}
		})
	}
}

func BenchmarkAppendAndSync(b *testing.B) {
	for _, size := range []int{300, 30_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			l, next := open(b, b.TempDir(), Options{}), records(0, 1, 1, size)
			for b.Loop() {
				next[0].Index++
				must(b, errors.Join(l.Append(next), l.Sync()))
			}
		})
	}
}

func BenchmarkOpen64MiB(b *testing.B) {
	dir := b.TempDir()
	l := open(b, dir, Options{})
	for part := range slices.Chunk(records(1, 64<<10, 1, 1<<10), 256) {
		must(b, errors.Join(l.Append(part), l.Sync()))
	}
	must(b, l.Close())
	for b.Loop() {
		open(b, dir, Options{ReadOnly: true})
	}
}
