package main

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

const root repository = "../.."

func TestEveryReleaseIsFrozen(t *testing.T) {
	wanted := map[string]bool{}
	for _, s := range specimens(t) {
		for _, path := range []string{s.archive, s.expectation} {
			wanted[path] = true
			if _, err := os.Stat(path); err != nil {
				t.Errorf("release %s is in the catalogue, so run \"make freeze\": %v", s.release, err)
			}
		}
	}
	present, err := filepath.Glob(filepath.Join(string(root), "conformance", "frozen", "testdata", "*", "*"))
	must(t, err)
	for _, path := range present {
		if !wanted[path] {
			t.Errorf("%s belongs to no release in the catalogue", path)
		}
	}
}

func TestDirectories(t *testing.T) {
	onEachBinary(t, func(t *testing.T, x *trial) {
		x.placeDirectory()
		found, err := inspect(x.ctx, x.member)
		must(t, err)
		if found.Log.Unapplied == 0 {
			t.Fatal("the log has no entries to replay")
		}
		must(t, x.member.Restart(x.ctx))
		must(t, x.compare(x.want.without(formsSection)))
		// The hash of a replayed compaction is recorded in the background.
		must(t, x.cluster.Await(x.ctx, "the stored forms", func(context.Context) error { return x.compare(x.want) }))

		x.releaseVersion()
		x.expectSameData()
	})
}

func TestBackups(t *testing.T) {
	onEachBinary(t, func(t *testing.T, x *trial) {
		_, err := offline(x.ctx, x.member, append([]string{
			"snapshot", "restore", filepath.Join(x.unpacked, backupEntry), "--data-dir=" + x.member.DataDir(),
			"--backend=" + x.specimen.backend, "--consensus=" + x.specimen.consensus,
		}, identity...)...)
		must(t, err)
		must(t, x.member.Restart(x.ctx))
		x.expectSameData()
	})
}

func TestALostTailIsNoticed(t *testing.T) {
	all := specimens(t)
	s := all[len(all)-1]
	x := newTrial(t, s, s.release)
	x.placeDirectory()
	segments, err := filepath.Glob(filepath.Join(x.member.DataDir(), "log", "*.seg"))
	must(t, err)
	last := slices.Max(segments)
	log, err := os.ReadFile(last)
	must(t, err)
	// The server takes this for a write that a crash tore, and starts.
	must(t, os.Truncate(last, int64(bytes.Index(log, []byte(lastKey)))))

	must(t, x.member.Restart(x.ctx))
	expectDifference(t, x.compare(x.want), `missing:    "`+lastKey)
}

func TestAChangedExpectationIsNoticed(t *testing.T) {
	all := specimens(t)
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

// onEachBinary tries every specimen on its own release and on the newest.
func onEachBinary(t *testing.T, try func(*testing.T, *trial)) {
	all := specimens(t)
	for _, s := range all {
		for _, release := range slices.Compact([]version.Version{s.release, all[len(all)-1].release}) {
			t.Run(s.String()+"/on "+release.Series(), func(t *testing.T) {
				t.Parallel()
				try(t, newTrial(t, s, release))
			})
		}
	}
}

// trial is an unpacked specimen, and a member that has yet to start.
type trial struct {
	t        *testing.T
	ctx      context.Context
	specimen specimen
	running  version.Version
	want     contents
	unpacked string
	cluster  *cluster.Cluster
	member   *cluster.Member
}

func newTrial(t *testing.T, s specimen, running version.Version) *trial {
	if testing.Short() {
		t.Skip("it starts a real server")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	x := &trial{t: t, ctx: ctx, specimen: s, running: running, unpacked: t.TempDir()}
	binary, err := root.binary(running)
	must(t, err)
	x.want, err = readContents(s.expectation)
	must(t, err)
	must(t, unpack(s.archive, x.unpacked))
	x.cluster, x.member, err = newCluster(s, binary, t.TempDir())
	must(t, err)
	t.Cleanup(func() {
		if err := x.cluster.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(x.member.Log())
		}
	})
	return x
}

func (x *trial) placeDirectory() {
	must(x.t, os.Rename(filepath.Join(x.unpacked, dataEntry), x.member.DataDir()))
}

func (x *trial) client() *clientv3.Client {
	client, err := x.member.Client(x.ctx)
	must(x.t, err)
	return client
}

func (x *trial) compare(want contents) error {
	seen, err := observe(x.ctx, x.specimen, x.member)
	if err != nil {
		return err
	}
	return want.compare(seen)
}

// releaseVersion undoes what the script left in the way of a raise and a write.
func (x *trial) releaseVersion() {
	client := x.client()
	list, err := client.MemberList(x.ctx)
	must(x.t, err)
	for _, m := range list.Members {
		if m.IsLearner {
			must(x.t, errOf(client.MemberRemove(x.ctx, m.ID)))
		}
	}
	must(x.t, errOf(client.AlarmDisarm(x.ctx, new(clientv3.AlarmMember))))
	must(x.t, admin.NewClient(client.ActiveConnection()).Finalize(x.ctx))
}

// expectSameData requires the users' data at the binary's own cluster version,
// and that a write goes on from it.
func (x *trial) expectSameData() {
	must(x.t, x.member.AwaitVersions(x.ctx, cluster.Settled(cluster.ReleaseOf(x.running.String()))))
	must(x.t, x.compare(x.want.without(alarmsSection, formsSection, membersSection, versionsSection)))
	put, err := x.client().Put(x.ctx, lastKey, "thawed", clientv3.WithPrevKV())
	must(x.t, err)
	if put.PrevKv == nil || put.Header.Revision != put.PrevKv.ModRevision+1 {
		x.t.Errorf("a write got revision %d, and replaced %v", put.Header.Revision, put.PrevKv)
	}
}

func specimens(t *testing.T) []specimen {
	all, err := root.specimens()
	must(t, err)
	return all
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
