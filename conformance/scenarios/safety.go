package scenarios

import (
	"context"
	"time"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/load"
)

// safetySpecs each set up the one state in which a safeguard matters.
func (s *suite) safetySpecs() {
	s.spec("serves no stale read from a leader that is cut off", tags(Etcd), func(w *world) {
		c := w.start(s.newest(), withProxies)
		former := w.leader()
		stranded := got(former.Client(w.step()))
		got(stranded.Put(w.step(), "key", "old"))
		must(c.Isolate(former))
		w.eventually(w.leader).ShouldNot(gomega.BeIdenticalTo(former))
		must(c.Await(w.step(), "a write without "+former.Name, func(ctx context.Context) error {
			_, err := got(w.leader().Client(ctx)).Put(ctx, "key", "new")
			return err
		}))

		patience, cancel := context.WithTimeout(w.step(), 500*time.Millisecond)
		defer cancel()
		reply, err := stranded.Get(patience, "key")
		gomega.Expect(err).To(gomega.HaveOccurred(), "a stale read was answered with %v", reply)
		c.Heal()
		w.finish()
	})

	if len(s.releases) < 2 {
		return
	}
	s.spec("keeps a newer leader's lease checkpoints out of a mixed cluster's log", nil, func(w *world) {
		newer := w.start(s.oldest(), withFlags("--lease-checkpoint-interval=50ms")).Members()[0]
		w.replace(s.newest(), newer)
		w.moveLeader(newer)
		w.startLoad(load.Config{LeaseTTL: 3})
		must(w.load.AwaitRenewals(w.step(), 2))
		w.finishPlanned()
	})
}
