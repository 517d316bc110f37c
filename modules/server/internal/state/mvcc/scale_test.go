package mvcc

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// These tests bound work by the rows read, which does not depend on the machine.

func numbered(i int) string { return fmt.Sprintf("k%06d", i) }

func (f *fixture) load(keys int) {
	f.write(func(w *Writer) {
		for i := range keys {
			f.put(w, numbered(i), "v")
		}
	})
}

func (f *fixture) rangeKeys(req *pb.RangeRequest) *pb.RangeResponse {
	f.t.Helper()
	resp, err := f.Range(f.t.Context(), req)
	check(f.t, err)
	return resp
}

func TestLoadReadsOneRow(t *testing.T) {
	f := newFixture(t)
	f.load(1000)
	if n := f.reads(func() { check(t, f.Load(f.backend)) }); n != 1 || f.KeyCount() != 1000 {
		t.Errorf("loading read %d rows and found %d keys", n, f.KeyCount())
	}
}

func TestCountsSurviveSplitsAndMerges(t *testing.T) {
	const keys = 4000
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	var live [keys]bool
	past := map[int64][keys]bool{}
	mostBuckets := 0
	for round := range 60 {
		f.write(func(w *Writer) {
			for range 200 {
				i := random.IntN(keys)
				f.put(w, numbered(i), "v")
				live[i] = true
			}
			from := random.IntN(keys)
			to := min(keys, from+random.IntN(round*round+1))
			f.delete(w, numbered(from), numbered(to))
			clear(live[from:to])
		})
		past[f.Revision()] = live
		if round%7 == 6 {
			f.compact(f.Revision() - 300)
			f.runCompaction(toTheEnd)
		}
		check(t, f.audit())
		mostBuckets = max(mostBuckets, len(f.rows(tables.Counts)))

		for revision, then := range past {
			if revision < f.CompactRevision() {
				continue
			}
			from, to := random.IntN(keys), keys-random.IntN(2)*random.IntN(keys)
			var want int64
			for i := from; i < to; i++ {
				want += oneIf(then[i])
			}
			req := &pb.RangeRequest{Key: []byte(numbered(from)), RangeEnd: []byte(numbered(to)), Revision: revision, Limit: 3}
			if got := f.rangeKeys(req).Count; got != want {
				t.Fatalf("%v counts %d, want %d", req, got, want)
			}
		}
	}

	f.write(func(w *Writer) { f.delete(w, "k", "l"); f.put(w, "last", "") })
	f.compact(f.Revision())
	f.runCompaction(toTheEnd)
	check(t, f.audit())
	if buckets, heads := len(f.rows(tables.Counts)), len(f.rows(tables.Keys)); mostBuckets < 5 || buckets != 1 || heads != 1 {
		t.Errorf("%d buckets shrank to %d, with %d index rows", mostBuckets, buckets, heads)
	}
}

func TestAuditSeesAWrongCount(t *testing.T) {
	f := newFixture(t)
	f.load(3)
	f.write(func(w *Writer) { check(t, w.putBucket(bucket{tally: tally{live: 2, rows: 3, changed: 4}})) })
	if f.audit() == nil {
		t.Error("the audit passed")
	}
}

func TestLongKeysWithOneStemShareABucket(t *testing.T) {
	f, prefix := newFixture(t), strings.Repeat("p", stemSize)
	f.write(func(w *Writer) {
		for i := range 3 * bucketRows {
			f.put(w, prefix+numbered(i), "v")
			f.put(w, "q"+numbered(i), "v")
		}
	})
	check(t, f.audit())
	resp := f.rangeKeys(&pb.RangeRequest{Key: []byte(prefix + numbered(100)), RangeEnd: []byte{0}, Limit: 2})
	if resp.Count != 6*bucketRows-100 || string(resp.Kvs[1].Key) != prefix+numbered(101) {
		t.Errorf("counted %d, and the second key ends in %s", resp.Count, resp.Kvs[1].Key[stemSize:])
	}
}

func TestALaterPageCountsNoKeyAgain(t *testing.T) {
	const keys, page = 5000, 300
	f := newFixture(t)
	f.load(keys)
	req := &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), Limit: page, KeysOnly: true}
	resp := f.rangeKeys(req)
	for left := int64(keys - page); resp.More; left -= page {
		req.Key = KeyAfter(resp.Kvs[page-1].Key)
		if n := f.reads(func() { resp = f.rangeKeys(req) }); n > page+1 || resp.Count != left {
			t.Fatalf("a page read %d rows and counted %d keys of %d", n, resp.Count, left)
		}
	}
}

func TestPagingIsLinearWhileKeysChange(t *testing.T) {
	const keys, page = 20000, 200
	f := newFixture(t)
	f.load(keys)
	req := &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), Limit: page, Revision: f.Revision()}
	if n := f.reads(func() { f.rangeKeys(req) }); n > keys/10 {
		t.Errorf("the first page read %d rows", n)
	}
	f.write(func(w *Writer) {
		for i := 0; i < keys; i += 100 {
			f.delete(w, numbered(i), "")
		}
	})
	n := f.reads(func() {
		for seen := 0; seen < keys; seen += page {
			resp := f.rangeKeys(req)
			if resp.Count != int64(keys-seen) || string(resp.Kvs[0].Key) != numbered(seen) {
				t.Fatalf("after %d keys, a page starts at %s and counts %d", seen, resp.Kvs[0].Key, resp.Count)
			}
			req.Key = KeyAfter(resp.Kvs[page-1].Key)
		}
	})
	if n > 5*keys {
		t.Errorf("paging read %d rows", n)
	}
}

func TestHotKeyHistoryIsNotWalked(t *testing.T) {
	const changes = 1 << 14
	f := newFixture(t)
	f.write(func(w *Writer) {
		for w.Revision() < changes {
			if (w.Revision()+1)%3 == 0 {
				f.delete(w, "hot", "")
			} else {
				f.put(w, "hot", fmt.Sprint(w.Revision()+1))
			}
		}
	})
	for revision := int64(2); revision < changes; revision += 37 {
		var resp *pb.RangeResponse
		n := f.reads(func() { resp = f.rangeKeys(&pb.RangeRequest{Key: []byte("hot"), Revision: revision}) })
		if deleted := revision%3 == 0; deleted != (resp.Count == 0) || !deleted && string(resp.Kvs[0].Value) != fmt.Sprint(revision) || n > 14*14 {
			t.Fatalf("revision %d took %d rows and gave %v", revision, n, resp)
		}
	}
	f.compact(changes / 2)
	if n := f.reads(func() { f.hash(0); f.runCompaction(toTheEnd) }); n > 3*changes {
		t.Errorf("hashing and compacting read %d rows", n)
	}
}

func TestCacheServesHotKeysWithinItsBound(t *testing.T) {
	f, big := newFixture(t), make([]byte, 128<<10)
	f.write(func(w *Writer) { f.put(w, "hot", "v") })
	hot := &pb.RangeRequest{Key: []byte("hot")}
	f.rangeKeys(hot)
	c := f.current.Get().cache
	for i := range 3 * cacheBytes / len(big) {
		c.update(map[string]*head{numbered(i): {item: item{meta: meta{size: len(big)}, value: big}, depth: 2}})
		if n := f.reads(func() { f.rangeKeys(hot) }); n != 0 {
			t.Fatalf("a hot key cost %d rows", n)
		}
	}
	if held := (len(c.young) + len(c.old)) * len(big); held > cacheBytes+2*len(big) {
		t.Errorf("the cache holds %d bytes", held)
	}
}

func TestRangeStreamKeepsItsRevision(t *testing.T) {
	const keys = 40
	f, value := newFixture(t), strings.Repeat("v", streamChunkBytes/8)
	f.write(func(w *Writer) {
		for i := range keys {
			f.put(w, numbered(i), value)
		}
	})
	var chunks []*pb.RangeResponse
	revision, seen := f.Revision(), 0
	check(t, f.RangeStream(t.Context(), &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), Limit: 32}, func(c *pb.RangeResponse) error {
		for _, kv := range c.Kvs {
			if string(kv.Key) != numbered(seen) || string(kv.Value) != value {
				t.Errorf("key %d is %s, with %d bytes", seen, kv.Key, len(kv.Value))
			}
			seen++
		}
		chunks = append(chunks, c)
		f.write(func(w *Writer) { f.delete(w, "k", "l") })
		return nil
	}))
	last := chunks[len(chunks)-1]
	if len(chunks) != 4 || seen != 32 || chunks[0].Header != nil || last.Header.Revision != revision || last.Count != keys || !last.More {
		t.Errorf("%d keys in %d chunks; the last has %v, count %d, more %t", seen, len(chunks), last.Header, last.Count, last.More)
	}
}
