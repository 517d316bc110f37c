package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

const root repository = "../.."

func TestEveryReleaseIsFrozen(t *testing.T) {
	wanted := map[string]bool{}
	for _, f := range root.fixtures() {
		for _, path := range []string{f.archive, f.expectation} {
			wanted[path] = true
			if _, err := os.Stat(path); err != nil {
				t.Errorf("release %s is in the catalogue, so run \"make freeze\": %v", f.release, err)
			}
		}
	}
	for _, d := range root.derivedFrom(root.fixtures()) {
		wanted[d.archive] = true
	}
	for _, s := range root.samples() {
		wanted[s.archive] = true
	}
	present, err := filepath.Glob(filepath.Join(root.testdata(), "*", "*"))
	must(t, err)
	for _, path := range present {
		if !wanted[path] {
			t.Errorf("%s belongs to no release in the catalogue", path)
		}
	}
}

func TestDirectories(t *testing.T) {
	onEachBinary(t, root.fixtures(), func(t *testing.T, tc *testCase) {
		tc.placeDirectory()
		found, err := inspect(tc.ctx, tc.member)
		must(t, err)
		if found.Log.Unapplied == 0 {
			t.Fatal("the log has no entries to replay")
		}
		must(t, tc.member.Restart(tc.ctx))
		must(t, tc.compare(tc.want.without(formsSection)))
		// The hash of a replayed compaction is recorded in the background.
		must(t, tc.cluster.Await(tc.ctx, "the stored forms", func(context.Context) error { return tc.compare(tc.want) }))

		tc.unblock()
		tc.expectSameData()
	})
}

func TestAMoveIsReplayedFromTheLog(t *testing.T) {
	afterEachMove(t, func(t *testing.T, tc *testCase) {
		want, err := readContents(filepath.Join(tc.unpacked, movedExpectationEntry))
		must(t, err)
		must(t, tc.compare(want.without(versionsSection)))
	})
}

// The member has no --follow, and a state in which the source still runs the timers.
func TestLeasesExpireAfterAReplayedMove(t *testing.T) {
	afterEachMove(t, func(t *testing.T, tc *testCase) {
		client := tc.client()
		lease, err := client.Grant(tc.ctx, 1)
		must(t, err)
		// A question about the lease would start the timers.
		must(t, tc.cluster.Await(tc.ctx, "the lease to expire", func(ctx context.Context) error {
			_, err := client.Put(ctx, lastKey, "", clientv3.WithLease(lease.ID))
			if errors.Is(err, rpctypes.ErrLeaseNotFound) {
				return nil
			}
			return cmp.Or(err, errors.New("it still exists"))
		}))
	})
}

// afterEachMove starts each directory that was killed after a move.
func afterEachMove(t *testing.T, try func(*testing.T, *testCase)) {
	onEachBinary(t, slices.DeleteFunc(root.fixtures(), func(f fixture) bool { return !f.moves() }), func(t *testing.T, tc *testCase) {
		must(t, os.Rename(filepath.Join(tc.unpacked, movedEntry), tc.member.DataDir()))
		must(t, tc.member.Restart(tc.ctx))
		try(t, tc)
	})
}

func TestBackups(t *testing.T) {
	onEachBinary(t, root.fixtures(), func(t *testing.T, tc *testCase) {
		_, err := offline(tc.ctx, tc.member, append([]string{
			"snapshot", "restore", filepath.Join(tc.unpacked, backupEntry), "--data-dir=" + tc.member.DataDir(),
			"--backend=" + tc.fixture.backend, "--consensus=" + tc.fixture.consensus, "--bump-revision=0",
		}, identity...)...)
		must(t, err)
		must(t, tc.member.Restart(tc.ctx))
		tc.expectSameData()
	})
}

func TestALostTailIsNoticed(t *testing.T) {
	all := root.fixtures()
	f := all[len(all)-1]
	tc := newTestCase(t, f, f.archive, f.release)
	tc.placeDirectory()
	segments, err := filepath.Glob(tc.member.DataFile("log", "0*.seg"))
	must(t, err)
	last := slices.Max(segments)
	log, err := os.ReadFile(last)
	must(t, err)
	// Without its record of what was synced, the server takes this for a write that
	// a crash tore, and starts.
	must(t, os.RemoveAll(filepath.Join(filepath.Dir(last), "synced.seg")))
	must(t, os.Truncate(last, int64(bytes.Index(log, []byte(lastKey)))))

	must(t, tc.member.Restart(tc.ctx))
	expectDifference(t, tc.compare(tc.want), `missing:    "`+lastKey)
}

func TestAChangedExpectationIsNoticed(t *testing.T) {
	all := root.fixtures()
	want, err := readContents(all[len(all)-1].expectation)
	must(t, err)
	must(t, want.compare(want))
	for s, lines := range want {
		for i, line := range lines {
			changed := want.without()
			changed[s] = slices.Replace(slices.Clone(lines), i, i+1, line+"0")
			expectDifference(t, changed.compare(want), line+"0")
			changed[s] = slices.Delete(slices.Clone(lines), i, i+1)
			expectDifference(t, changed.compare(want), line)
		}
		expectDifference(t, want.compare(want.without(s)), lines[0])
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, create(path, []byte("first")))
	if err := create(path, []byte("second")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("creating the file again gave %v", err)
	}
	if content, err := os.ReadFile(path); string(content) != "first" {
		t.Errorf("the file holds %q, %v", content, err)
	}
}

// onEachBinary tries each fixture on its own release and on the newest.
func onEachBinary(t *testing.T, fixtures []fixture, try func(*testing.T, *testCase)) {
	for _, f := range fixtures {
		for _, release := range slices.Compact([]version.Version{f.release, admin.Releases().Newest().Version}) {
			t.Run(f.String()+"/on "+release.String(), func(t *testing.T) {
				t.Parallel()
				try(t, newTestCase(t, f, f.archive, release))
			})
		}
	}
}

// testCase is an unpacked fixture, and a member that has yet to start.
type testCase struct {
	t        *testing.T
	ctx      context.Context
	fixture  fixture
	running  version.Version
	want     contents
	unpacked string
	cluster  *cluster.Cluster
	member   *cluster.Member
}

// newTestCase unpacks the archive of a fixture, or one that was derived from it.
func newTestCase(t *testing.T, f fixture, archive string, running version.Version) *testCase {
	if testing.Short() {
		t.Skip("it starts a real server")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	tc := &testCase{t: t, ctx: ctx, fixture: f, running: running, unpacked: t.TempDir()}
	binary, err := root.binary(running)
	must(t, err)
	tc.want, err = readContents(f.expectation)
	must(t, err)
	must(t, unpack(archive, tc.unpacked))
	tc.cluster, tc.member, err = newCluster(f, binary, t.TempDir(), withLearner)
	must(t, err)
	t.Cleanup(func() {
		if err := tc.cluster.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(tc.member.Log())
		}
	})
	return tc
}

func (tc *testCase) placeDirectory() {
	must(tc.t, os.Rename(filepath.Join(tc.unpacked, dataEntry), tc.member.DataDir()))
}

func (tc *testCase) client() *clientv3.Client {
	client, err := tc.member.Client(tc.ctx)
	must(tc.t, err)
	return client
}

func (tc *testCase) compare(want contents) error {
	seen, err := observe(tc.ctx, tc.fixture, tc.member)
	if err != nil {
		return err
	}
	return want.compare(seen)
}

func (tc *testCase) unblock() { must(tc.t, errOf(unblock(tc.ctx, tc.member))) }

// expectSameData requires the users' data at the binary's own cluster version,
// and that a write goes on from it.
func (tc *testCase) expectSameData() {
	must(tc.t, tc.member.AwaitVersions(tc.ctx, cluster.Settled(cluster.ReleaseOf(tc.running.String()))))
	must(tc.t, tc.compare(tc.want.without(alarmsSection, formsSection, membersSection, versionsSection)))
	put, err := tc.client().Put(tc.ctx, lastKey, "reopened", clientv3.WithPrevKV())
	must(tc.t, err)
	if put.PrevKv == nil || put.Header.Revision != put.PrevKv.ModRevision+1 {
		tc.t.Errorf("a write got revision %d, and replaced %v", put.Header.Revision, put.PrevKv)
	}
}

func expectDifference(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("the comparison should report %q, and gave: %v", text, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
