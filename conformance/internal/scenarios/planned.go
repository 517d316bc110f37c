package scenarios

import (
	"fmt"
	"time"

	"github.com/rungkv/rung/internal/load"
)

// unpacedLoad has requests in flight whenever a member stops. With pauses
// between requests, a fast machine would often have none.
var unpacedLoad = load.Config{Writers: 16, Interval: time.Nanosecond, Watchers: 3, Registers: 8}

// plannedSpecs hold Rung to its promise about SIGTERM: no request fails or is
// applied twice, watches lose and repeat nothing, and live leases survive.
func (s *suite) plannedSpecs() {
	s.spec("fail no request when the leader is stopped again and again", tags(Quick), func(f *fixture) {
		f.setup.start(s.newest())
		f.load.start(unpacedLoad)
		for range 4 {
			f.members.restart(f.leader())
		}
		f.check.finishPlanned()
	})

	s.spec("let no kept-alive lease expire, over more than its TTL", tags(Etcd), func(f *fixture) {
		f.setup.start(s.newest())
		f.load.start(load.Config{Leases: 8, LeaseTTL: 3})
		for renewals := 2; renewals <= 5; renewals++ {
			f.members.restart(f.leaderLast()...)
			must(f.load.AwaitRenewals(f.ctx(), renewals))
		}
		f.check.finishPlanned()
	})

	for _, p := range s.pairs() {
		if !p.quick {
			continue
		}
		roundTrip := func(f *fixture, options ...option) {
			f.setup.start(p.older, options...)
			f.load.start(unpacedLoad)
			f.versions.roll(p.newer)
			f.versions.downgrade(p.older)
			f.check.finishPlanned()
		}
		text := fmt.Sprintf("fail no request from %s to %s and back", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down()), func(f *fixture) { roundTrip(f) })
		s.spec(text+", with TLS and auth", tags(p.up(), p.down(), when(p.adjacent, Quick)), func(f *fixture) {
			roundTrip(f, withTLS, withAuth)
		})
	}
}
