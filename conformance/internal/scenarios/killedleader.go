package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

var (
	raiseSteps = []cluster.Step{cluster.RaiseOpened, cluster.RaiseStamped, cluster.RaisePromised, cluster.RaiseCommitted}

	downgradeSteps = []cluster.Step{
		cluster.DowngradeEnabled, cluster.MigrationBatch, cluster.DowngradeMigrated, cluster.DowngradeLogCut, cluster.DowngradeStamped,
	}
)

func (s *suite) killedLeaderSpecs() {
	older, newer := s.oldest(), s.newest()

	s.spec("goes down and up again while it dies at every step in turn", tags(Quick), func(f *fixture) {
		f.setup.startLoaded(newer)
		for i, step := range downgradeSteps {
			f.kv.fill(10)
			must(f.admin.on(f.leader()).Hold(f.ctx()))
			f.members.restart(killLeaderAt(f, step, func(c *admin.Client) { beginDowngrade(f, c, older) }))
			f.admin.awaitIdle(older)
			must(f.admin.on(f.leader()).CancelDowngrade(f.ctx()))
			if i < len(raiseSteps) {
				f.members.restart(killLeaderAt(f, raiseSteps[i], func(c *admin.Client) { must(c.Finalize(f.ctx())) }))
				f.admin.awaitIdle(newer)
			}
		}
		f.versions.roll(older)
		f.check.finish()
	})

	for _, step := range raiseSteps {
		s.spec(fmt.Sprintf("finishes a raise after %s, or lets the member go back if it has no stamp", step), nil, func(f *fixture) {
			members := f.setup.startLoaded(older, withEagerCheckpoints()).Members()
			useStoredForms(f)
			f.members.replace(newer, members[:2]...)
			must(members[2].Stop(f.ctx()))
			members[2].Binary = f.binary(newer)
			leader := f.leader()
			must(leader.Arm(step))
			must(members[2].Start())
			f.members.awaitFailpoint(leader)
			f.load.awaitTraffic()

			if step == cluster.RaiseOpened || step == cluster.RaiseStamped {
				// The others are ready for the raise, but it also needs the absent member.
				must(f.cluster.AwaitVersions(f.ctx(), cluster.Versions{Cluster: older, Storage: newer}))
			} else {
				f.versions.awaitSettled(newer)
			}
			if step == cluster.RaiseOpened {
				f.members.replace(older, leader)
				f.admin.awaitIdle(older)
			} else {
				f.members.expectRefusedOn(leader, f.binary(older), string(newer), "downgrade")
			}
			f.members.replace(newer, leader)
			f.admin.awaitIdle(newer)
			f.check.finish()
		})
	}

	for _, step := range downgradeSteps {
		s.spec(fmt.Sprintf("finishes a downgrade after %s, and takes the older binary only once stamped", step), nil, func(f *fixture) {
			f.setup.startLoaded(newer, withEagerCheckpoints())
			useStoredForms(f)
			f.kv.fill(severalBatches)
			leader := killLeaderAt(f, step, func(c *admin.Client) { beginDowngrade(f, c, older) })
			f.load.awaitTraffic()

			if step == cluster.DowngradeStamped {
				f.members.replace(older, leader)
			} else {
				f.members.expectRefusedOn(leader, f.binary(older), string(newer), "downgrade")
				f.members.restart(leader)
			}
			f.admin.awaitIdle(older)
			f.versions.roll(older)
			gomega.Expect(f.admin.awaitIdle(older).Downgrading).To(gomega.BeFalse())
			f.check.finish()
		})
	}
}

// killLeaderAt arms the leader, has a follower begin a change, and returns the
// leader once it has died.
func killLeaderAt(f *fixture, step cluster.Step, begin func(follower *admin.Client)) *cluster.Member {
	ginkgo.GinkgoHelper()
	members := f.leaderLast()
	leader := members[len(members)-1]
	ginkgo.By(fmt.Sprintf("killing %s at %s", leader, step))
	must(leader.Arm(step))
	begin(f.admin.on(members[0]))
	f.members.awaitFailpoint(leader)
	return leader
}

// beginDowngrade enables a downgrade, and does not wait for the migrations.
func beginDowngrade(f *fixture, c *admin.Client, target cluster.Release) {
	ginkgo.GinkgoHelper()
	gomega.Expect(got(c.Downgrade(f.ctx(), admin.DowngradeRequest{Target: string(target)})).Blockers).To(gomega.BeEmpty())
}
