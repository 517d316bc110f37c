package scenarios

import (
	"fmt"
	"time"

	"github.com/rungkv/rung/conformance/load"
)

// ceaseless has requests in flight whenever a member stops. Writers that pause
// do not, on a machine that answers them quickly.
var ceaseless = load.Config{Writers: 16, Interval: time.Nanosecond, Watchers: 3, Registers: 8}

// plannedSpecs hold Rung to its promise about SIGTERM: no request fails or is
// applied twice, watches lose and repeat nothing, and live leases survive.
func (s *suite) plannedSpecs() {
	s.spec("fail no request when the leader is stopped again and again", tags(Quick), func(w *world) {
		w.start(s.newest())
		w.startLoad(ceaseless)
		for range 4 {
			w.restart(w.leader())
		}
		w.finishPlanned()
	})

	s.spec("let no kept-alive lease expire, over more than its TTL", tags(Etcd), func(w *world) {
		w.start(s.newest())
		w.startLoad(load.Config{Leases: 8, LeaseTTL: 3})
		for renewals := 2; renewals <= 5; renewals++ {
			w.restart(w.leaderLast()...)
			must(w.load.AwaitRenewals(w.step(), renewals))
		}
		w.finishPlanned()
	})

	for _, p := range s.pairs() {
		if !p.quick {
			continue
		}
		roundTrip := func(w *world, options ...option) {
			w.start(p.older, options...)
			w.startLoad(ceaseless)
			w.roll(p.newer)
			w.downgrade(p.older)
			w.finishPlanned()
		}
		text := fmt.Sprintf("fail no request from %s to %s and back", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down()), func(w *world) { roundTrip(w) })
		s.spec(text+", with TLS and auth", tags(p.up(), p.down(), when(p.adjacent, Quick)), func(w *world) {
			roundTrip(w, withTLS, withAuth)
		})
	}
}
