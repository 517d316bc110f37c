package scenarios

import (
	"fmt"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// earlierLabel marks the specs that need [Subject.Earlier].
const earlierLabel = "earlier"

// buildPair is a release as the earlier commit built it, and one of this build
// that is the same or newer.
type buildPair struct {
	earlier, current cluster.Release
	// quick pairs start from the newest release that the earlier commit has.
	quick bool
}

func (p buildPair) String() string {
	return fmt.Sprintf("the earlier %s and this build's %s", p.earlier, p.current)
}

func (p buildPair) tags() ginkgo.Labels { return tags(earlierLabel, when(p.quick, Quick)) }

// buildPairs pairs each earlier release with itself, and the oldest and the
// newest of them with this build's newest.
func (s *suite) buildPairs() (pairs []buildPair) {
	if s.Earlier == "" {
		return nil
	}
	shared := slices.DeleteFunc(s.Earlier.Releases(), func(r cluster.Release) bool { return !slices.Contains(s.releases, r) })
	for i, release := range shared {
		last := i == len(shared)-1
		pairs = append(pairs, buildPair{release, release, last})
		if (i == 0 || last) && release != s.newest() {
			pairs = append(pairs, buildPair{release, s.newest(), last})
		}
	}
	return pairs
}

// earlierBuildSpecs catch a change of format or of behaviour that all of this
// build's releases share, as they come from one source.
func (s *suite) earlierBuildSpecs() {
	pairs := s.buildPairs()
	if s.Earlier != "" && len(pairs) == 0 {
		ginkgo.It("has binaries", tags(earlierLabel, Quick), func() {
			ginkgo.Fail(fmt.Sprintf("%s holds no server of a release that this build has", s.Earlier))
		})
	}
	for _, p := range pairs {
		s.earlierSnapshotSpec(p)
		s.earlierBackupSpec(p)
		s.earlierMixedSpec(p)
		if p.earlier == p.current {
			s.earlierLogSpec(p)
		}
		if p.quick && p.earlier == p.current {
			s.earlierLargeWriteSpec(p)
			s.earlierBusySpec(p)
		}
		if s.Rungctl != "" {
			s.earlierRolloutSpec(p)
		}
	}
}

func earlierBinary(f *fixture, release cluster.Release) cluster.Binary {
	ginkgo.GinkgoHelper()
	return got(f.Earlier.Release(release))
}

// withBinary starts every founder on the binary.
func withBinary(binary cluster.Binary) option {
	return func(c *cluster.Config) {
		for i := range c.Members {
			c.Members[i].Binary = binary
		}
	}
}

// earlierBusySpec has enough writers for a leader of this build to join the members' entries.
func (s *suite) earlierBusySpec(p buildPair) {
	s.spec(fmt.Sprintf("takes many writers under either leader in a mix of %s", p), p.tags(), func(f *fixture) {
		founders := f.setup.start(p.earlier, withBinary(earlierBinary(f, p.earlier))).Members()
		f.members.replace(p.current, founders[0])
		f.load.start(load.Config{Writers: 48, Interval: time.Nanosecond, Registers: 256})
		for _, leader := range []*cluster.Member{founders[0], founders[1], founders[0]} {
			f.members.moveLeader(leader)
			must(f.load.AwaitWrites(f.ctx(), 1000))
		}
		f.check.finish()
	})
}

func (s *suite) earlierSnapshotSpec(p buildPair) {
	s.spec(fmt.Sprintf("rolls between %s, with a snapshot each way", p), p.tags(), func(f *fixture) {
		// The first member is sent its snapshot while the others are still on the other build.
		rollTo := func(binary cluster.Binary, release cluster.Release) {
			members := f.leaderLast()
			for _, m := range members {
				m.Binary = binary
			}
			f.members.catchUpBySnapshot(members[0])
			f.members.restart(members[1:]...)
			f.versions.awaitSettled(release)
		}
		earlier := earlierBinary(f, p.earlier)
		f.setup.startLoaded(p.earlier, withBinary(earlier), withShortLog())
		rollTo(f.binary(p.current), p.current)
		if p.current != p.earlier {
			f.versions.enableDowngrade(p.earlier)
		}
		rollTo(earlier, p.earlier)
		f.check.finish()
	})
}

func (s *suite) earlierBackupSpec(p buildPair) {
	s.spec(fmt.Sprintf("restores a backup each way between %s", p), p.tags(), func(f *fixture) {
		earlier := earlierBinary(f, p.earlier)
		m := f.setup.start(p.earlier, withBinary(earlier), withSize(1), withAuth).Members()[0]
		addAlice(f)
		restoreOnto := func(binary cluster.Binary, release cluster.Release) {
			compacted := storeHistory(f)
			want, backup := got(check.Observe(f.ctx(), m)), f.backups.save()
			f.cluster.Kill()

			m = f.setup.create(release, withBinary(binary), withSize(1), withAuth).Members()[0]
			f.backups.restoreAll(backup, exactRevisions)
			f.versions.awaitSettled(release)
			f.check.expectContents(want)
			gomega.Expect(got(f.kv.readFrom(m, "/app/deleted", clientv3.WithRev(compacted))).Kvs).To(gomega.HaveLen(1))
			gomega.Expect(errorOf(dialAsAlice(f, m).Put(f.ctx(), "/other", ""))).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
		}
		restoreOnto(f.binary(p.current), p.current)
		restoreOnto(earlier, p.earlier)
	})
}

// earlierMixedSpec keeps both builds in one cluster, and lets each of them lead,
// admit a member of the other, and compare the members' hashes.
func (s *suite) earlierMixedSpec(p buildPair) {
	s.spec(fmt.Sprintf("admits members and raises no corruption alarm in a mix of %s", p), p.tags(), func(f *fixture) {
		earlier, current := earlierBinary(f, p.earlier), f.binary(p.current)
		c := f.setup.start(p.earlier, withBinary(earlier), withAuth, withEagerCheckpoints(), withFlags(
			"--feature-gates=InitialCorruptCheck=true,CompactHashCheck=true",
			"--corrupt-check-time=100ms", "--compact-hash-check-time=100ms"))
		founders := c.Members()
		f.load.start(load.Config{Watchers: load.None})
		f.members.replace(p.current, founders[0])
		addAlice(f)

		for _, leader := range founders[:2] {
			f.members.moveLeader(leader)
			settings := f.settings(p.current)
			if leader.Binary == current {
				settings.Binary = earlier
			}
			// The joiner is told only of the leader, so its snapshot comes from the other build.
			joiner := got(c.Add(f.ctx(), settings, cluster.Voter))
			joiner.Flags = []string{fmt.Sprintf("--initial-cluster=%s=%s,%s=%s", leader, leader.PeerURL(), joiner, joiner.PeerURL())}
			f.members.restart(joiner)
			storeHistory(f)
			f.load.awaitTraffic()
			// A member compares its hash with its peers' before it serves.
			f.members.restart(joiner)
		}
		f.versions.expectClusterAt(p.earlier)
		f.check.finish()
		gomega.Expect(got(f.client().AlarmList(f.ctx())).Alarms).To(gomega.BeEmpty())
		for _, m := range c.Members() {
			gomega.Expect(m.Log()).NotTo(gomega.ContainSubstring("data differs"))
		}
	})
}

// earlierLogSpec makes each build replay a log that the other never cut.
func (s *suite) earlierLogSpec(p buildPair) {
	s.spec(fmt.Sprintf("opens what the earlier %s left when killed, and the reverse", p.earlier), p.tags(), func(f *fixture) {
		earlier := earlierBinary(f, p.earlier)
		c := f.setup.start(p.earlier, withBinary(earlier), withAuth, withFlags("--snapshot-count=1000000"))
		addAlice(f)
		for _, next := range []cluster.Binary{f.binary(p.current), earlier} {
			storeHistory(f)
			f.check.finish()
			want := got(check.Observe(f.ctx(), c.Members()[0]))
			c.Kill()
			for _, m := range c.Members() {
				m.Binary = next
			}
			must(c.Start(f.ctx()))
			f.check.expectContents(want)
			gomega.Expect(check.Observe(f.ctx(), c.Members()[0])).To(gomega.Equal(want))
			got(dialAsAlice(f, f.leader()).Get(f.ctx(), "/app/leased"))
		}
	})
}
