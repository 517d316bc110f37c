package scenarios

import (
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// downgradeFlagSpecs leave --follow in place after a move. No release below 3.7.100
// starts with it.
func (s *suite) downgradeFlagSpecs() {
	s.moveSpec(fromRung, "blocks a downgrade until no member runs with --follow", nil, expectFollowBlocksDowngrade, withSize(1))
	if s.Earlier != "" && slices.Contains(s.Earlier.Releases(), v37100) {
		s.moveSpec(fromRung, "blocks a downgrade for --follow on either side of a mix with the earlier build", tags(earlierLabel), expectFollowFoundAcrossBuilds, withSize(1))
	}
}

// finishMove returns the two members of a cluster whose move is finalized.
func finishMove(m *moving, options ...option) (first, second *cluster.Member) {
	ginkgo.GinkgoHelper()
	m.follow(append(options, withSize(2))...)
	m.kv.put("kept", "yes")
	m.step(admin.MoveCutover)
	m.step(admin.MoveFinalize)
	return m.target.Members()[0], m.target.Members()[1]
}

func setFollow(m *moving, member *cluster.Member, follow bool) {
	ginkgo.GinkgoHelper()
	if member.Flags = nil; !follow {
		member.Flags = []string{"--follow="}
	}
	m.members.restart(member)
}

// downgradeThrough calls etcd's Downgrade on one member.
func downgradeThrough(m *moving, member *cluster.Member, action clientv3.DowngradeAction) error {
	config := m.target.ClientConfig()
	config.Endpoints = []string{member.ClientURL()}
	return errorOf(m.dial(config).Downgrade(m.ctx(), action, string(v36)))
}

func namesFollowOf(member *cluster.Member) gomega.OmegaMatcher {
	return gomega.MatchError(gomega.And(gomega.ContainSubstring("member "+member.Name), gomega.ContainSubstring("runs with --follow")))
}

func expectFollowBlocksDowngrade(m *moving) {
	without, with := finishMove(m)
	gomega.Expect(downgradeThrough(m, with, clientv3.DowngradeValidate)).To(gomega.And(namesFollowOf(without), namesFollowOf(with)))
	succeeds(m.ctl.run("downgrade", string(v37100), "--dry-run"))

	ginkgo.By("asking a member that lacks the flag")
	setFollow(m, without, false)
	gomega.Expect(downgradeThrough(m, without, clientv3.DowngradeEnable)).To(gomega.And(namesFollowOf(with), gomega.Not(namesFollowOf(without))))
	for _, command := range [][]string{
		{"downgrade", string(v36), "--dry-run"}, {"downgrade", string(v36)}, {"downgrade", string(v36), "--ignore-unreachable"},
		{"rollout", "--to=" + string(v36), "--exec=false", "--dry-run"},
	} {
		refuses(m.ctl.run(command...), with.Name, "runs with --follow")
	}

	ginkgo.By("downgrading without the flag")
	setFollow(m, with, false)
	before := m.check.state()
	succeeds(m.ctl.run("downgrade", string(v36)))

	ginkgo.By("starting with the flag again")
	must(with.Stop(m.ctx()))
	with.Flags = nil
	refuses(got(with.StartRefused(m.ctx())), "start without --follow to keep")
	with.Flags = []string{"--follow="}
	m.members.restart(with)
	m.members.replace(v36, without, with)
	m.check.expectState(before)
}

func expectFollowFoundAcrossBuilds(m *moving) {
	earlier, current := finishMove(m, withBinary(earlierBinary(m.fixture, v37100)))
	current.Binary = m.binary(m.newest())
	setFollow(m, current, false)
	gomega.Expect(downgradeThrough(m, current, clientv3.DowngradeEnable)).To(namesFollowOf(earlier))

	setFollow(m, earlier, false)
	gomega.Expect(downgradeThrough(m, current, clientv3.DowngradeValidate)).To(gomega.Succeed())

	setFollow(m, current, true)
	gomega.Expect(downgradeThrough(m, earlier, clientv3.DowngradeEnable)).To(namesFollowOf(current))
}
