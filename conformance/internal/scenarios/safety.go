package scenarios

import (
	"context"
	"time"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/load"
)

// safetySpecs each set up the one state in which a safeguard matters.
func (s *suite) safetySpecs() {
	s.spec("serves no stale read from a leader that is cut off", tags(Etcd), func(f *fixture) {
		c := f.setup.start(s.newest(), withProxies)
		former := f.leader()
		stranded := got(former.Client(f.ctx()))
		got(stranded.Put(f.ctx(), "key", "old"))
		must(c.Isolate(former))
		f.eventually(f.leader).ShouldNot(gomega.BeIdenticalTo(former))
		must(c.Await(f.ctx(), "a write without "+former.Name, func(ctx context.Context) error {
			_, err := got(f.leader().Client(ctx)).Put(ctx, "key", "new")
			return err
		}))

		patience, cancel := context.WithTimeout(f.ctx(), 500*time.Millisecond)
		defer cancel()
		reply, err := stranded.Get(patience, "key")
		gomega.Expect(err).To(gomega.HaveOccurred(), "a stale read was answered with %v", reply)
		c.Heal()
		f.check.finish()
	})

	if len(s.releases) < 2 {
		return
	}
	s.spec("keeps a newer leader's lease checkpoints out of a mixed cluster's log", nil, func(f *fixture) {
		newer := f.setup.start(s.oldest(), withFlags("--lease-checkpoint-interval=50ms")).Members()[0]
		f.members.replace(s.newest(), newer)
		f.members.moveLeader(newer)
		f.load.start(load.Config{LeaseTTL: 3})
		must(f.load.AwaitRenewals(f.ctx(), 2))
		f.check.finishPlanned()
	})
}
