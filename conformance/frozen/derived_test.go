package main

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

func TestMigratedDirectories(t *testing.T) {
	onEachDerived(t, []derivation{migratedOnline, migratedOffline}, func(t *testing.T, d derived, tc *testCase) {
		tc.placeDirectory()
		found, err := inspect(tc.ctx, tc.member)
		must(t, err)
		if found.StorageVersion != d.release || (found.Mark != "") != (d.how == migratedOffline) {
			t.Fatalf("the directory has the storage version %s and the mark %q", found.StorageVersion, found.Mark)
		}
		if tc.running == d.source.oldest {
			// That release can neither give the auth revision nor count stored forms.
			tc.fixture.release, tc.want = tc.running, tc.want.without(authRevisionSection)
		}
		must(t, tc.member.Restart(tc.ctx))

		if d.how == migratedOnline && tc.running != d.release {
			service := admin.NewClient(tc.client().ActiveConnection())
			status, err := service.Status(tc.ctx)
			must(t, err)
			if !status.Downgrading || status.ClusterVersion != d.release {
				t.Fatalf("the downgrade was forgotten: %+v", status)
			}
			must(t, service.CancelDowngrade(tc.ctx))
		}
		tc.expectSameData()
	})
}

// TestPeerSnapshots gives a joining member the frozen snapshot in place of the
// one that the founder would send, and then leaves it as the only member.
func TestPeerSnapshots(t *testing.T) {
	onEachDerived(t, []derivation{sentSnapshot}, func(t *testing.T, _ derived, tc *testCase) {
		founder, learner := tc.member, tc.prepareJoin(tc.frozenSnapshot())
		must(t, learner.Start())
		// Nobody can log in to a learner, so the founder is asked about it.
		must(t, tc.cluster.Await(tc.ctx, "the promotion", func(ctx context.Context) error { return promoteLearner(ctx, tc.client()) }))
		must(t, learner.AwaitReady(tc.ctx))
		must(t, tc.cluster.Remove(tc.ctx, founder))
		tc.member = learner
		must(t, learner.AwaitReady(tc.ctx))

		// Another snapshot would have filled a second generation.
		if _, err := os.Stat(filepath.Join(learner.DataDir(), "state-1")); err != nil {
			t.Fatalf("the member does not serve the frozen snapshot: %v", err)
		}
		// The alarm was the founder's, and so are the compaction hashes among the stored forms.
		must(t, tc.compare(tc.want.without(alarmsSection, formsSection, membersSection)))
		tc.unblock()
		tc.expectSameData()
	})
}

func TestADamagedSnapshotIsNoticed(t *testing.T) {
	all := root.derivedFrom(root.fixtures())
	d := all[slices.IndexFunc(all, func(d derived) bool { return d.how == sentSnapshot })]
	tc := newTestCase(t, d.source, d.archive, d.release)
	damaged := bytes.Replace(tc.frozenSnapshot(), []byte("acknowledged"), []byte("acknowledgeD"), 1)

	learner := tc.prepareJoin(damaged)
	must(t, learner.StartMayExit())
	must(t, tc.cluster.Await(tc.ctx, "the learner to refuse the snapshot", func(context.Context) error {
		if !strings.Contains(learner.Log(), "checksum") {
			return errors.New("its log has no word of a checksum")
		}
		return nil
	}))
}

func promoteLearner(ctx context.Context, client *clientv3.Client) error {
	list, err := client.MemberList(ctx)
	if err != nil {
		return err
	}
	for _, m := range list.Members {
		if m.IsLearner {
			return errOf(client.MemberPromote(ctx, m.ID))
		}
	}
	return nil
}

// onEachDerived tries derived data on the release of its storage version, and
// on the newest.
func onEachDerived(t *testing.T, kinds []derivation, try func(*testing.T, derived, *testCase)) {
	all := root.fixtures()
	for _, d := range root.derivedFrom(all) {
		if !slices.Contains(kinds, d.how) {
			continue
		}
		for _, release := range slices.Compact([]version.Version{d.release, admin.Releases().Newest().Version}) {
			t.Run(d.String()+"/on "+release.String(), func(t *testing.T) {
				t.Parallel()
				try(t, d, newTestCase(t, d.source, d.archive, release))
			})
		}
	}
}

func (tc *testCase) frozenSnapshot() []byte {
	snapshot, err := os.ReadFile(filepath.Join(tc.unpacked, snapshotEntry))
	must(tc.t, err)
	return snapshot
}

// prepareJoin starts the founder, and returns a learner that will be sent the snapshot.
func (tc *testCase) prepareJoin(snapshot []byte) *cluster.Member {
	for _, m := range tc.cluster.Members() {
		// Two members need timers that a crowded machine can keep.
		m.Flags = append(m.Flags, "--heartbeat-interval=100", "--election-timeout=1000")
	}
	tc.placeDirectory()
	must(tc.t, tc.member.Restart(tc.ctx))
	learner, proxy, err := joinThroughProxy(tc.cluster, func(http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(snapshot) }
	})
	must(tc.t, err)
	tc.t.Cleanup(proxy.Close)
	return learner
}
