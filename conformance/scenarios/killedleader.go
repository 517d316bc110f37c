package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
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

	s.spec("goes down and up again while it dies at every step in turn", tags(Quick), func(w *world) {
		w.startLoaded(newer)
		for i, step := range downgradeSteps {
			w.fill(10)
			must(w.admin(w.leader()).Hold(w.step()))
			w.restart(w.killLeaderAt(step, func(c *admin.Client) { w.lower(c, older) }))
			w.awaitRest(older)
			must(w.admin(w.leader()).CancelDowngrade(w.step()))
			if i < len(raiseSteps) {
				w.restart(w.killLeaderAt(raiseSteps[i], func(c *admin.Client) { must(c.Finalize(w.step())) }))
				w.awaitRest(newer)
			}
		}
		w.roll(older)
		w.finish()
	})

	for _, step := range raiseSteps {
		s.spec(fmt.Sprintf("finishes a raise after %s, or lets the member go back if it has no stamp", step), nil, func(w *world) {
			members := w.startLoaded(older, withEagerCheckpoints()).Members()
			w.useStoredForms()
			w.replace(newer, members[:2]...)
			must(members[2].Stop(w.step()))
			members[2].Binary = w.binary(newer)
			leader := w.leader()
			must(leader.Arm(step))
			must(members[2].Start())
			w.awaitTrip(leader)
			w.traffic()

			if step == cluster.RaiseOpened || step == cluster.RaiseStamped {
				// The others have promised, and must not rise without it.
				must(w.cluster.AwaitVersions(w.step(), cluster.Versions{Cluster: older, Storage: newer}))
			} else {
				w.awaitSettled(newer)
			}
			if step == cluster.RaiseOpened {
				w.replace(older, leader)
				w.awaitRest(older)
			} else {
				w.expectRefusedOn(leader, w.binary(older), string(newer), "downgrade")
			}
			w.replace(newer, leader)
			w.awaitRest(newer)
			w.finish()
		})
	}

	for _, step := range downgradeSteps {
		s.spec(fmt.Sprintf("finishes a downgrade after %s, and takes the older binary only once stamped", step), nil, func(w *world) {
			w.startLoaded(newer, withEagerCheckpoints())
			w.useStoredForms()
			w.fill(severalBatches)
			leader := w.killLeaderAt(step, func(c *admin.Client) { w.lower(c, older) })
			w.traffic()

			if step == cluster.DowngradeStamped {
				w.replace(older, leader)
			} else {
				w.expectRefusedOn(leader, w.binary(older), string(newer), "downgrade")
				w.restart(leader)
			}
			w.awaitRest(older)
			w.roll(older)
			gomega.Expect(w.awaitRest(older).Downgrading).To(gomega.BeFalse())
			w.finish()
		})
	}
}

// killLeaderAt arms the leader, has a follower begin a change, and returns the
// leader once it has died.
func (w *world) killLeaderAt(step cluster.Step, begin func(follower *admin.Client)) *cluster.Member {
	ginkgo.GinkgoHelper()
	members := w.leaderLast()
	leader := members[len(members)-1]
	ginkgo.By(fmt.Sprintf("killing %s at %s", leader, step))
	must(leader.Arm(step))
	begin(w.admin(members[0]))
	w.awaitTrip(leader)
	return leader
}

// lower enables a downgrade, and does not wait for the migrations.
func (w *world) lower(c *admin.Client, target cluster.Release) {
	ginkgo.GinkgoHelper()
	gomega.Expect(got(c.Downgrade(w.step(), admin.DowngradeRequest{Target: string(target)})).Blockers).To(gomega.BeEmpty())
}
