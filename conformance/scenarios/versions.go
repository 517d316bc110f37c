package scenarios

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
)

func (s *suite) versionSpecs() {
	for _, p := range s.pairs() {
		quick, etcd := when(p.quick, Quick), when(p.adjacent, Etcd)

		s.spec(fmt.Sprintf("upgrades from %s to %s, rising only after the last member", p.older, p.newer), tags(p.up(), quick, etcd), func(w *world) {
			w.startLoaded(p.older)
			for _, m := range w.leaderLast() {
				w.expectClusterAt(p.older)
				w.replace(p.newer, m)
			}
			w.awaitSettled(p.newer)
			w.traffic()
			w.finishPlanned()
		})

		s.spec(fmt.Sprintf("rolls back to %s after a member on %s has led", p.older, p.newer), tags(p.up(), quick, etcd), func(w *world) {
			upgraded := w.startLoaded(p.older).Members()[1:]
			w.replace(p.newer, upgraded...)
			w.moveLeader(upgraded[0])
			w.expectClusterAt(p.older)
			w.replace(p.older, upgraded...)
			w.awaitSettled(p.older)
			w.finishPlanned()
		})

		s.spec(fmt.Sprintf("downgrades from %s to %s through the Downgrade API", p.newer, p.older), tags(p.down(), quick, etcd), func(w *world) {
			w.startLoaded(p.newer)
			w.downgrade(p.older)
			w.finishPlanned()
		})

		s.spec(fmt.Sprintf("refuses data of %s on a %s binary, and changes nothing", p.newer, p.older), tags(p.down(), when(p.widest, Quick)), func(w *world) {
			m := w.startLoaded(p.newer).Members()[0]
			must(m.Stop(w.step()))
			before := got(m.Fingerprint())

			m.Binary = w.binary(p.older)
			exit := got(m.StartRefused(w.step()))
			gomega.Expect(exit.Code).To(gomega.Equal(1), "%s", exit)
			gomega.Expect(exit.Output).To(haveLineWith(string(p.older), string(p.newer), "downgrade"))
			gomega.Expect(m.Fingerprint()).To(gomega.Equal(before))

			w.replace(p.newer, m)
			w.finishPlanned()
		})

		if p.widest {
			s.roundTripSpecs(p)
			s.versionLogSpec(p)
		}
	}
}

func (s *suite) roundTripSpecs(p pair) {
	roundTrip := func(w *world, options ...option) {
		w.startLoaded(p.older, options...)
		w.roll(p.newer)
		w.downgrade(p.older)
	}
	text := fmt.Sprintf("goes from %s to %s and back in one roll each, ", p.older, p.newer)
	etcd := when(p.adjacent, Etcd)

	s.spec(text+"with three members", tags(p.up(), p.down(), Quick, etcd), func(w *world) {
		roundTrip(w)
		w.finishPlanned()
	})
	s.spec(text+"with one member", tags(p.up(), p.down(), etcd), func(w *world) {
		roundTrip(w, withSize(1))
		w.finish()
	})
	s.spec(text+"with five members", tags(p.up(), p.down(), etcd), func(w *world) {
		roundTrip(w, withSize(5))
		w.finishPlanned()
	})
	if s.OtherBackend != "" {
		s.spec(text+"with mixed backends", tags(p.up(), p.down(), "mixed-backends"), func(w *world) {
			roundTrip(w, withSecondBackend(s.OtherBackend))
			w.finishPlanned()
		})
	}
}

func (s *suite) versionLogSpec(p pair) {
	s.spec("warns of skew, and logs each change of cluster version with its features", tags(p.up(), p.down(), Quick), func(w *world) {
		members := w.start(p.older).Members()
		older, newer := string(p.older), string(p.newer)
		expectLogged := func(words ...string) {
			for _, m := range members {
				w.eventually(m.Log).Should(haveLineWith(words...), "the log of %s", m)
			}
		}
		for _, m := range members {
			gomega.Expect(m.Log()).NotTo(haveLineWith("skew", "warn"))
		}

		w.replace(p.newer, members[0])
		expectLogged("warn", "skew", older, newer)
		w.replace(p.newer, members[1:]...)
		expectLogged("cluster version changed", `"from":"`+older, `"to":"`+newer, `"enabled":["`)
		w.enableDowngrade(p.older)
		expectLogged("cluster version changed", `"from":"`+newer, `"to":"`+older, `"disabled":["`)
		w.finish()
	})
}

// earlierBuildSpecs catch a change of format that all of today's releases
// share, as they are built from one source.
func (s *suite) earlierBuildSpecs() {
	if s.Earlier == "" {
		return
	}
	for _, release := range s.Earlier.Releases() {
		if !slices.Contains(s.releases, release) {
			continue
		}
		s.spec(fmt.Sprintf("rolls %s to this build and back, with a snapshot each way", release), tags("earlier"), func(w *world) {
			earlier := got(s.Earlier.Release(release))
			w.startLoaded(release, withShortLog(), func(c *cluster.Config) {
				for i := range c.Members {
					c.Members[i].Binary = earlier
				}
			})
			for _, binary := range []cluster.Binary{w.binary(release), earlier} {
				members := w.leaderLast()
				for _, m := range members {
					m.Binary = binary
				}
				w.catchUpBySnapshot(members[0])
				w.restart(members[1:]...)
			}
			w.finish()
		})
	}
}

// haveLineWith matches text of which one line has all the words, in any order
// and case.
func haveLineWith(words ...string) gomega.OmegaMatcher {
	matchers := make([]gomega.OmegaMatcher, len(words))
	for i, word := range words {
		matchers[i] = gomega.MatchRegexp("(?i)" + regexp.QuoteMeta(word))
	}
	return gomega.WithTransform(func(text string) []string { return strings.Split(text, "\n") }, gomega.ContainElement(gomega.And(matchers...)))
}
