package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"
)

func (s *suite) versionSpecs() {
	for _, p := range s.pairs() {
		quick, etcd := when(p.quick, Quick), when(p.adjacent, Etcd)

		s.spec(fmt.Sprintf("upgrades from %s to %s, rising only after the last member", p.older, p.newer), tags(p.up(), quick, etcd), func(f *fixture) {
			f.setup.startLoaded(p.older)
			for _, m := range f.leaderLast() {
				f.versions.expectClusterAt(p.older)
				f.members.replace(p.newer, m)
			}
			f.versions.awaitSettled(p.newer)
			f.load.awaitTraffic()
			f.check.finishPlanned()
		})

		s.spec(fmt.Sprintf("rolls back to %s after a member on %s has led", p.older, p.newer), tags(p.up(), quick, etcd), func(f *fixture) {
			upgraded := f.setup.startLoaded(p.older).Members()[1:]
			f.members.replace(p.newer, upgraded...)
			f.members.moveLeader(upgraded[0])
			f.versions.expectClusterAt(p.older)
			f.members.replace(p.older, upgraded...)
			f.versions.awaitSettled(p.older)
			f.check.finishPlanned()
		})

		s.spec(fmt.Sprintf("downgrades from %s to %s through the Downgrade API", p.newer, p.older), tags(p.down(), quick, etcd), func(f *fixture) {
			f.setup.startLoaded(p.newer)
			f.versions.downgrade(p.older)
			f.check.finishPlanned()
		})

		s.spec(fmt.Sprintf("refuses data of %s on a %s binary, and changes nothing", p.newer, p.older), tags(p.down(), when(p.widest, Quick)), func(f *fixture) {
			m := f.setup.startLoaded(p.newer).Members()[0]
			must(m.Stop(f.ctx()))
			before := got(m.Fingerprint())

			m.Binary = f.binary(p.older)
			exit := got(m.StartRefused(f.ctx()))
			gomega.Expect(exit.Code).To(gomega.Equal(1), "%s", exit)
			gomega.Expect(exit.Output).To(haveLineWith(string(p.older), string(p.newer), "downgrade"))
			gomega.Expect(m.Fingerprint()).To(gomega.Equal(before))

			f.members.replace(p.newer, m)
			f.check.finishPlanned()
		})

		if p.widest {
			s.roundTripSpecs(p)
			s.versionLogSpec(p)
		}
	}
}

func (s *suite) roundTripSpecs(p pair) {
	roundTrip := func(f *fixture, options ...option) {
		f.setup.startLoaded(p.older, options...)
		f.versions.roll(p.newer)
		f.versions.downgrade(p.older)
	}
	text := fmt.Sprintf("goes from %s to %s and back in one roll each, ", p.older, p.newer)
	etcd := when(p.adjacent, Etcd)

	s.spec(text+"with three members", tags(p.up(), p.down(), Quick, etcd), func(f *fixture) {
		roundTrip(f)
		f.check.finishPlanned()
	})
	s.spec(text+"with one member", tags(p.up(), p.down(), etcd), func(f *fixture) {
		roundTrip(f, withSize(1))
		f.check.finish()
	})
	s.spec(text+"with five members", tags(p.up(), p.down(), etcd), func(f *fixture) {
		roundTrip(f, withSize(5))
		f.check.finishPlanned()
	})
	if s.OtherBackend != "" {
		s.spec(text+"with mixed backends", tags(p.up(), p.down(), "mixed-backends"), func(f *fixture) {
			roundTrip(f, withSecondBackend(s.OtherBackend))
			f.check.finishPlanned()
		})
	}
}

func (s *suite) versionLogSpec(p pair) {
	s.spec("warns of skew, and logs each change of cluster version with its features", tags(p.up(), p.down(), Quick), func(f *fixture) {
		members := f.setup.start(p.older).Members()
		older, newer := string(p.older), string(p.newer)
		expectLogged := func(words ...string) {
			for _, m := range members {
				f.eventually(m.Log).Should(haveLineWith(words...), "the log of %s", m)
			}
		}
		for _, m := range members {
			gomega.Expect(m.Log()).NotTo(haveLineWith("skew", "warn"))
		}

		f.members.replace(p.newer, members[0])
		expectLogged("warn", "skew", older, newer)
		f.members.replace(p.newer, members[1:]...)
		expectLogged("cluster version changed", `"from":"`+older, `"to":"`+newer, `"enabled":["`)
		f.versions.enableDowngrade(p.older)
		expectLogged("cluster version changed", `"from":"`+newer, `"to":"`+older, `"disabled":["`)
		f.check.finish()
	})
}
