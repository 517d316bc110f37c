package past

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/scratch"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

const liveLease, endedLease = 1, 2

type inMemory struct{ backend.Driver }

func (inMemory) Open(string, backend.Options) (backend.Backend, error) { return backendtest.New(), nil }

// fixture is a member whose backup has every change.
type fixture struct {
	Reader
	t       *testing.T
	changes []mvcc.Change
	gaps    []mvcc.Gap
	// snapshots has the revisions at which the backup took one, just after a compaction there.
	snapshots []int64
	dir       string
	stop      func()
	// beforeRead, unless it is nil, runs at the start of each reading of the backup.
	beforeRead func(context.Context) error
}

func inBubble(t *testing.T, test func(*fixture)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, dir: dir, Reader: Reader{
			CatchUp: func(context.Context) error { return nil }, RequireRoot: func(context.Context) error { return nil },
			Suspect: func() bool { return false }, Keys: mvcc.New(published.New()),
			LeaseExists: func(id int64) bool { return id == liveLease },
			RevisionAt:  func(time.Time) (int64, time.Time, bool) { return 0, time.Time{}, false },
		}}
		f.Copies = NewCopies(CopiesConfig{
			Find: f.find, Scratch: scratch.Backends{Driver: inMemory{}, Dir: dir}, Keys: f.Keys,
			Age: func(int64) time.Duration { return time.Hour }, Logger: slog.New(slog.DiscardHandler),
		})
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		copies := f.Copies
		running.Go(func() { copies.Run(ctx) })
		f.stop = func() { cancel(); running.Wait() }
		defer f.stop()
		test(f)
	})
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) revision() int64 { return int64(len(f.changes)) + 1 }

func (f *fixture) put(key, value string, lease int64) {
	at := f.revision() + 1
	f.changes = append(f.changes, mvcc.Change{Revision: at, KV: &mvccpb.KeyValue{Key: []byte(key), Value: []byte(value), Lease: lease, Version: 1, CreateRevision: at}})
}

func (f *fixture) delete(key string) {
	f.changes = append(f.changes, mvcc.Change{Revision: f.revision() + 1, Deleted: true, KV: &mvccpb.KeyValue{Key: []byte(key)}})
}

// thinned returns the changes that are left after a compaction.
func (f *fixture) thinned(compacted int64) []mvcc.Change {
	last := map[string]int64{}
	for _, c := range f.changes {
		if c.Revision <= compacted {
			last[string(c.KV.Key)] = c.Revision
		}
	}
	return slices.DeleteFunc(slices.Clone(f.changes), func(c mvcc.Change) bool {
		return c.Revision < compacted && (c.Deleted || last[string(c.KV.Key)] != c.Revision)
	})
}

// load gives the member the changes so far, compacted at a revision.
func (f *fixture) load(compacted int64) {
	b := backendtest.New()
	im := mvcc.NewImporter(b)
	for _, c := range f.thinned(compacted) {
		f.check(im.Add(c))
	}
	_, err := im.Finish(f.revision(), compacted)
	f.check(errors.Join(err, im.SetGaps(f.gaps), f.Keys.Load(b)))
}

// backupTime is the only time that the backup covers. It is that of revision 2.
var backupTime = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)

func (f *fixture) find(_ context.Context, revision int64, at time.Time) (Point, error) {
	if revision == 0 {
		if !at.Equal(backupTime) {
			return Point{}, errors.New("the backup has only one time")
		}
		return Point{Revision: 2, Time: backupTime}, nil
	}
	var base int64
	for _, snapshot := range f.snapshots {
		if snapshot <= revision {
			base = snapshot
		}
	}
	changes, beforeRead := slices.DeleteFunc(f.thinned(base), func(c mvcc.Change) bool { return c.Revision > revision }), f.beforeRead
	return Point{Revision: revision, WholeAfter: base, History: func(ctx context.Context, progress func(int64, int64), visit func(mvcc.Change) error) (err error) {
		if progress(1, 4); beforeRead != nil {
			err = beforeRead(ctx)
		}
		for i := 0; i < len(changes) && err == nil; i++ {
			err = visit(changes[i])
		}
		return err
	}}, nil
}

func (f *fixture) page(request admin.KeysRequest) *admin.KeysPage {
	f.t.Helper()
	page, err := f.KeysAt(f.t.Context(), request)
	f.check(err)
	return page
}

func (f *fixture) refused(request admin.KeysRequest, code codes.Code, words ...string) {
	f.t.Helper()
	_, err := f.KeysAt(f.t.Context(), request)
	if status.Code(err) != code || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		f.t.Errorf("got %v, want %v with %q", err, code, words)
	}
}

func (f *fixture) expectCopies(want int) {
	f.t.Helper()
	synctest.Wait()
	if found, _ := os.ReadDir(f.dir); len(found) != want {
		f.t.Fatalf("there are %d copies, want %d", len(found), want)
	}
}

func under(prefix string, revision int64) admin.KeysRequest {
	return admin.KeysRequest{Selection: admin.Selection{Prefix: []byte(prefix)}, Revision: revision}
}

func TestPagesAreTheSameWheneverTheHistoryIsCompacted(t *testing.T) {
	inBubble(t, func(f *fixture) {
		want := map[string]string{}
		for i := range 40 {
			key := fmt.Sprintf("p/%02d", i)
			if i%4 == 0 {
				key = "p/1" + strings.Repeat("long", 10_000) + key
			}
			f.put(key, "older", 0)
			f.put(key, strings.Repeat(key[len(key)-2:], 50_000), int64(i%3))
			want[key] = fmt.Sprint(100_000, key[len(key)-2:], i%3, i%3 == endedLease)
		}
		f.put("p/gone", "", 0)
		f.delete("p/gone")
		f.put("o", "", 0)
		f.put("p0", "", 0)
		request := under("p/", f.revision())
		f.delete("p/01")
		f.put("p/02", "newer", 0)
		f.put("p/new", "", 0)

		for _, compactAfter := range []int{0, 2, 100} {
			f.load(0)
			var keys []string
			pages := 0
			for request.From = nil; pages == 0 || request.From != nil; pages++ {
				if pages == compactAfter {
					f.load(f.revision())
				}
				page := f.page(request)
				if page.FromBackup != (pages >= compactAfter) {
					t.Errorf("page %d is from the backup: %v", pages, page.FromBackup)
				}
				for _, k := range page.Keys {
					if keys = append(keys, string(k.Key)); want[string(k.Key)] != fmt.Sprint(len(k.Value), string(k.Value[:2]), k.Lease, k.LeaseEnded) {
						t.Errorf("%.20q has %.20q and lease %d", k.Key, k.Value, k.Lease)
					}
				}
				request.From = page.Next
			}
			if !slices.Equal(keys, slices.Sorted(maps.Keys(want))) || pages < 4 {
				t.Errorf("compacted after page %d: %d pages have %.8q", compactAfter, pages, keys)
			}
		}
	})
}

func TestDeletionsAfterSinceAreKnownAlsoWhenCompacted(t *testing.T) {
	inBubble(t, func(f *fixture) {
		for _, key := range []string{"before", "after", "again", "stays", "recent"} {
			f.put(key, "", 0)
		}
		request := under("", f.revision())
		f.delete("again")
		f.delete("recent")
		f.delete("before")
		request.Since = f.revision()
		f.delete("after")
		f.put("again", "", 0)
		f.delete("again")
		f.put("other", "", 0)
		late := f.revision()
		f.put("recent", "", 0)
		f.delete("recent")

		for _, compacted := range []int64{0, request.Since, late} {
			f.load(compacted)
			var existed []string
			for _, k := range f.page(request).Keys {
				if k.ExistedSince {
					existed = append(existed, string(k.Key))
				}
			}
			if want := []string{"after", "again", "recent", "stays"}; !slices.Equal(existed, want) {
				t.Errorf("compacted at %d: got %v, want %v", compacted, existed, want)
			}
		}
	})
}

func TestDeletionsAfterSinceAreKnownAcrossSnapshots(t *testing.T) {
	inBubble(t, func(f *fixture) {
		keys := []string{"a", "b", "c", "never again"}
		for _, key := range keys {
			f.put(key, "", 0)
		}
		request := under("", f.revision())
		for _, key := range keys {
			f.delete(key)
		}
		request.Since = f.revision()
		for _, key := range keys[:3] {
			f.put(key, "", 0)
			f.delete(key)
			f.put("other", "", 0)
			f.snapshots = append(f.snapshots, f.revision())
		}
		f.load(f.revision())
		var existed []string
		for _, k := range f.page(request).Keys {
			if k.ExistedSince {
				existed = append(existed, string(k.Key))
			}
		}
		if !slices.Equal(existed, keys[:3]) {
			t.Errorf("got %v, want %v", existed, keys[:3])
		}
	})
}

func TestRefusesForWhatItLearnsInCatchingUp(t *testing.T) {
	for code, learn := range map[codes.Code]func(*fixture){
		codes.PermissionDenied: func(f *fixture) {
			f.RequireRoot = func(context.Context) error { return rpctypes.ErrGRPCPermissionDenied }
		},
		codes.DataLoss: func(f *fixture) { f.Suspect = func() bool { return true } },
	} {
		inBubble(t, func(f *fixture) {
			f.put("secret", "", 0)
			f.load(0)
			f.CatchUp = func(context.Context) error { learn(f); return nil }
			f.refused(under("", 0), code)
		})
	}
}

func TestOneCopyAtATime(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.put("a", "", 0)
		f.put("b", "", 0)
		f.put("c", "", 0)
		f.load(f.revision())
		a, b := under("a", 3), under("b", 3)
		expect := func(request admin.KeysRequest, want admin.Preparation) {
			f.t.Helper()
			if got := f.page(request).Preparing; got == nil || *got != want {
				f.t.Fatalf("got %v, want %v", got, want)
			}
		}
		endless := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

		f.beforeRead = endless
		expect(a, admin.Preparation{Percent: 25})
		expect(b, admin.Preparation{Queued: true})
		f.beforeRead = nil
		time.Sleep(yieldAfter + time.Second)
		// The second need not wait, since the first has been read to its end.
		for _, request := range []admin.KeysRequest{b, a} {
			if keys := f.page(request).Keys; len(keys) != 1 || keys[0].Key[0] != request.Prefix[0] {
				f.t.Fatalf("under %s: %v", request.Prefix, keys)
			}
			f.expectCopies(1)
		}
		time.Sleep(keepFor)
		f.expectCopies(0)

		f.beforeRead = func(context.Context) error { return errors.New("a file is cut") }
		f.refused(a, codes.OutOfRange, "a file is cut")
		f.expectCopies(0)
		f.beforeRead = endless
		expect(a, admin.Preparation{Percent: 25})
		f.stop()
		f.expectCopies(0)
	})
}

func TestLocate(t *testing.T) {
	inBubble(t, func(f *fixture) {
		for range 9 {
			f.put("a", "", 0)
		}
		f.gaps = []mvcc.Gap{{After: 6, End: 9}}
		f.load(4)
		started := backupTime.Add(-time.Hour)
		f.RevisionAt = func(at time.Time) (int64, time.Time, bool) { return 5, started, !at.Before(started) }
		at := func(t time.Time) admin.KeysRequest { return admin.KeysRequest{Time: &t, Locate: true} }

		if page := f.page(at(backupTime)); page.Revision != 2 || !page.FromBackup || page.Current != 10 {
			t.Errorf("the backup's time gives %+v", page)
		}
		if page := f.page(at(time.Now())); page.Revision != 5 || page.FromBackup || !page.Reached.Equal(started) {
			t.Errorf("the journal's time gives %+v", page)
		}
		f.refused(at(time.Now().Add(time.Second)), codes.OutOfRange, "in the future")
		f.refused(at(started.Add(-time.Hour)), codes.OutOfRange, "remembers times from 1998-12-31T23:00:00", "only one time", "from 4 to 10")
		f.refused(at(time.Time{}), codes.OutOfRange, "not that old")
		f.refused(under("", 11), codes.OutOfRange, "in the future", "at revision 10")
		f.refused(under("", 7), codes.OutOfRange, "from 6 to 9")
		f.refused(under("", -1), codes.InvalidArgument)
		f.refused(admin.KeysRequest{Revision: 5, Since: 4}, codes.InvalidArgument, "later revision")
		f.Copies = nil
		f.refused(under("", 3), codes.OutOfRange, "revisions 4 to 10", "--backup-to")
	})
}
