package scenarios

import (
	"fmt"
	"strings"

	"github.com/coreos/go-semver/semver"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// trustedFrom holds the patches below which Kubernetes distrusts a release's
// watch progress.
var trustedFrom = map[cluster.Release]int64{v34: 31, v35: 13}

func (s *suite) statusSpecs() {
	older, newer := s.oldest(), s.newest()

	s.spec("shows one state as a table, as JSON and as metrics, in every phase", tags(Quick), func(f *fixture) {
		f.setup.start(older)
		members := f.leaderLast()
		expectShown(f, older, version.Stable, "nothing to do")
		f.members.replace(newer, members[0])
		expectShown(f, older, version.Mixed, "to upgrade", members[1].Name, members[2].Name, "to roll back", members[0].Name)
		succeeds(f.ctl.run("hold"))
		f.members.replace(newer, members[1:]...)
		expectShown(f, older, version.Held, "rungctl finalize")
		succeeds(f.ctl.run("finalize"))
		expectShown(f, newer, version.Stable, "nothing to do")
		succeeds(f.ctl.run("downgrade", string(older)))
		expectShown(f, older, version.Downgrading, "restart", "on "+string(older), "--cancel")
	})

	s.spec("calls no running member safe to stop while one is down, and answers without a quorum", nil, func(f *fixture) {
		f.setup.start(newer)
		members := f.leaderLast()
		must(members[0].Stop(f.ctx()))
		status := f.admin.awaitStatus("a member to be missed", func(s *admin.Status) bool { return !memberOf(s, members[0]).Reachable })
		gomega.Expect(status.NextStep).To(haveLineWith("start", members[0].Name))
		table := succeeds(f.ctl.run("status"))
		gomega.Expect(rowOf(table, members[0].Name)).To(gomega.ContainElement("(unreachable)"))
		for _, m := range members[1:] {
			gomega.Expect(memberOf(status, m).SafeToStop).To(gomega.BeFalse())
			gomega.Expect(rowOf(table, m.Name)).To(gomega.ContainElement("no"))
			gomega.Expect(memberGauge(f, m, "rung_member_safe_to_stop", m)).To(gomega.BeZero())
			gomega.Expect(memberGauge(f, m, "rung_member_reachable", members[0])).To(gomega.BeZero())
		}

		must(members[1].Stop(f.ctx()))
		table = succeeds(f.ctl.run("status"))
		gomega.Expect(table).To(haveLineWith("NO QUORUM", string(newer)))
		gomega.Expect(table).To(haveLineWith("Next:", members[0].Name, members[1].Name))
		gomega.Expect(members[2].Metric(f.ctx(), "rung_cluster_has_quorum")).To(gomega.BeZero())
	})

	for _, p := range s.pairs() {
		text := fmt.Sprintf("gives versions that Kubernetes trusts at every step from %s to %s and back", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down()), func(f *fixture) {
			c := f.setup.start(p.older)
			runs := map[*cluster.Member]cluster.Release{}
			for _, m := range c.Members() {
				runs[m] = p.older
			}
			rollTo := func(release cluster.Release) {
				for _, m := range c.Members() {
					expectReported(f, runs, p.older, release == p.older)
					f.members.replace(release, m)
					runs[m] = release
				}
				f.admin.awaitIdle(release)
				expectReported(f, runs, release, false)
			}
			rollTo(p.newer)
			f.versions.enableDowngrade(p.older)
			rollTo(p.older)
		})
	}
}

// expectReported checks each member's answer to etcd's Status call.
func expectReported(f *fixture, runs map[*cluster.Member]cluster.Release, storage cluster.Release, downgrading bool) {
	ginkgo.GinkgoHelper()
	for m, release := range runs {
		status := got(m.Status(f.ctx()))
		gomega.Expect(cluster.ReleaseOf(status.Version)).To(gomega.Equal(release))
		gomega.Expect(got(semver.NewVersion(status.Version))).To(gomega.And(
			gomega.HaveField("Patch", gomega.BeNumerically(">=", trustedFrom[release])),
			gomega.HaveField("PreRelease", gomega.BeEmpty())))
		gomega.Expect(cluster.ReleaseOf(got(semver.NewVersion(status.StorageVersion)).String())).To(gomega.Equal(storage))
		gomega.Expect(status.DowngradeInfo.GetEnabled()).To(gomega.Equal(downgrading), "member %s", m)
	}
}

// expectShown compares the three forms of a healthy, idle cluster's status with
// what its members say of themselves.
func expectShown(f *fixture, at cluster.Release, phase version.Phase, nextStep ...string) {
	ginkgo.GinkgoHelper()
	f.admin.awaitIdle(at)
	// An election between two readings would make them differ.
	f.eventually(func(g gomega.Gomega) {
		leader := f.leader()
		status := decode[admin.Status](succeeds(f.ctl.run("status", "-w", "json")))
		table := succeeds(f.ctl.run("status"))
		_, metrics, err := f.cluster.Members()[0].Get(f.ctx(), "/metrics")
		must(err)

		g.Expect(status.Phase).To(gomega.Equal(phase))
		g.Expect(status.NextStep).To(haveLineWith(nextStep...))
		g.Expect(status.Members).To(gomega.HaveLen(len(f.cluster.Members())))
		g.Expect(table).To(haveLineWith("version "+string(at), "phase "+string(phase)))
		g.Expect(table).To(gomega.ContainSubstring("Next: " + status.NextStep))
		g.Expect(metrics).To(gomega.ContainSubstring("rung_cluster_phase{phase=%q} 1", phase))
		g.Expect(metrics).To(haveLineWith("rung_cluster_info{", `cluster_version="`+string(at)))

		for _, m := range f.cluster.Members() {
			role := admin.Follower
			if m == leader {
				role = admin.Leader
			}
			shown := memberOf(&status, m)
			binary, clusterVersion, storage := shown.BinaryVersion.String(), shown.ClusterVersion.String(), shown.StorageVersion.String()
			backend, consensus := string(shown.Backend), string(shown.Consensus)
			g.Expect(m.Versions(f.ctx())).To(gomega.Equal(cluster.Versions{
				Binary: cluster.ReleaseOf(binary), Cluster: cluster.ReleaseOf(clusterVersion), Storage: cluster.ReleaseOf(storage),
			}))
			g.Expect(m.Backend).To(gomega.BeElementOf("", backend))
			g.Expect(m.Consensus).To(gomega.BeElementOf("", consensus))
			g.Expect(shown.Role).To(gomega.Equal(role))
			g.Expect(shown.SafeToStop).To(gomega.BeTrue())

			id := fmt.Sprintf("%x", m.ID())
			g.Expect(rowOf(table, m.Name)).To(gomega.Equal([]string{
				m.Name, id, string(role), backend, consensus, binary, clusterVersion, storage, "0", "-", "yes",
			}))
			g.Expect(metrics).To(gomega.ContainSubstring(
				"rung_member_info{backend=%q,binary_version=%q,cluster_version=%q,consensus=%q,id=%q,name=%q,role=%q,storage_version=%q} 1",
				backend, binary, clusterVersion, consensus, id, m.Name, role, storage))
			g.Expect(metrics).To(gomega.ContainSubstring("rung_member_safe_to_stop{id=%q,name=%q} 1", id, m.Name))
			g.Expect(metrics).To(gomega.ContainSubstring("rung_member_lag_entries{id=%q,name=%q} 0", id, m.Name))
		}
	}).Should(gomega.Succeed())
}

// memberOf returns a member's part of a status, or nothing.
func memberOf(s *admin.Status, m *cluster.Member) admin.Member {
	for _, shown := range s.Members {
		if uint64(shown.ID) == m.ID() {
			return shown
		}
	}
	return admin.Member{}
}

// rowOf returns the words of the table's row that begins with a name.
func rowOf(table, name string) []string {
	for line := range strings.Lines(table) {
		if strings.HasPrefix(line, name+" ") {
			return strings.Fields(line)
		}
	}
	return nil
}

// memberGauge reads what one member's metrics say about another.
func memberGauge(f *fixture, reporter *cluster.Member, name string, about *cluster.Member) float64 {
	ginkgo.GinkgoHelper()
	return got(reporter.Metric(f.ctx(), fmt.Sprintf(`%s{id="%x",name=%q}`, name, about.ID(), about.Name)))
}
