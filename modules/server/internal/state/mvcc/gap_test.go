package mvcc

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// withGaps has the revisions 1 to 3, 100 and 101, and 200 and 201.
func withGaps(t *testing.T) *fixture {
	f := newFixture(t)
	f.write(func(w *Writer) {
		f.put(w, "key", "2")
		f.put(w, "key", "3")
		w.Jump(100)
		f.put(w, "key", "101")
		w.Jump(200)
		f.put(w, "key", "201")
	})
	return f
}

func (f *fixture) expectReads(want map[int64]string) {
	f.t.Helper()
	for revision, value := range want {
		resp, err := f.Range(f.t.Context(), &pb.RangeRequest{Key: []byte("key"), Revision: revision})
		switch {
		case errors.Is(err, rpctypes.ErrGRPCCompacted) && value == "compacted":
		case errors.Is(err, rpctypes.ErrGRPCFutureRev) && value == "future":
		case err != nil || string(resp.Kvs[0].Value) != value:
			f.t.Errorf("revision %d gives %v and %v, want %s", revision, resp, err, value)
		}
	}
}

func (f *fixture) expectCompacted(want map[int64]int64) {
	f.t.Helper()
	for from, compacted := range want {
		if got := f.Compacted(from); got != compacted {
			f.t.Errorf("a watcher from %d is compacted at %d, want %d", from, got, compacted)
		}
	}
}

func TestOnlyTheRevisionsInAGapAreCompacted(t *testing.T) {
	f := withGaps(t)
	f.expectReads(map[int64]string{
		2: "2", 3: "3", 4: "compacted", 99: "compacted", 100: "3", 101: "101", 102: "compacted", 200: "101", 201: "201", 202: "future",
	})
	f.expectCompacted(map[int64]int64{2: 0, 4: 0, 5: 100, 99: 100, 100: 0, 102: 0, 103: 200, 200: 0, 5000: 0})
	newFixture(t).expectCompacted(map[int64]int64{2 * farAhead: 0, 2 * FixedJump: 1, math.MaxInt64: 0})

	f.compact(50)
	f.runCompaction(toTheEnd)
	f.expectReads(map[int64]string{3: "compacted", 50: "compacted", 100: "3"})
	f.expectCompacted(map[int64]int64{2: 100, 4: 100, 50: 100, 100: 0, 102: 0})
}

func TestRevisionsInGapsDoNotCount(t *testing.T) {
	f := withGaps(t)
	for n, want := range []int64{201, 200, 100, 2, 1, 0} {
		if got := f.RevisionBefore(int64(n)); got != want {
			t.Errorf("%d revisions ago is %d, want %d", n, got, want)
		}
	}
}

func TestAJumpThatIsAwaitedDoesNotCount(t *testing.T) {
	f := newFixture(t)
	f.write(func(w *Writer) { w.state.Revision, w.gaps = 50, listGaps([]Gap{{After: 50}}) })
	if got := f.RevisionBefore(60); got != -10 {
		t.Errorf("60 revisions before 50 is %d", got)
	}
}

func TestDroppedGapsAreCompacted(t *testing.T) {
	f := withGaps(t)
	row, changed, err := DropGaps(f.current.Get().append(nil))
	check(t, err)
	f.write((*Writer).DropGaps)
	if !changed || !slices.Equal(row, f.current.Get().append(nil)) {
		t.Errorf("a stopped store gets the row %x, and a running one %+v", row, f.current.Get().state)
	}
	f.expectReads(map[int64]string{3: "compacted", 101: "compacted", 200: "101", 201: "201"})
	if _, changed, err := DropGaps(row); changed || err != nil {
		t.Errorf("a second rewrite gives %t and %v", changed, err)
	}
}

func TestALaterJumpGoesElsewhere(t *testing.T) {
	const seen = 50_000 // writes in the second between two jumps
	for _, year := range []int{1970, 2020, 2027, 2050, 2100} {
		now := time.Date(year, 6, 1, 0, 0, 0, 0, time.UTC)
		for _, revision := range []int64{1, 5_000_000_000, JumpTarget(1, time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro())} {
			first, second := JumpTarget(revision, now.UnixMicro()), JumpTarget(revision, now.Add(time.Second).UnixMicro())
			if first < revision+FixedJump || second <= first+seen || second >= 1e14 {
				t.Errorf("in %d, revision %d jumps to %d and a second later to %d", year, revision, first, second)
			}
		}
	}
}

func FuzzStateRow(f *testing.F) {
	gaps := state{Summary: Summary{Revision: 9}, gaps: listGaps([]Gap{{2, 5}, {After: 9}})}
	f.Add(gaps.append(nil))
	f.Fuzz(func(t *testing.T, row []byte) {
		lowered, _, err := DropGaps(row)
		if err != nil {
			return
		}
		if s, err := parseState(lowered); err != nil || s.gaps != nil {
			t.Fatalf("%x became %+v, %v", row, s, err)
		}
	})
}
