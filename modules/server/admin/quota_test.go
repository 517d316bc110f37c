package admin

import (
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
)

func TestAdviceOnSpaceAndAlarms(t *testing.T) {
	for want, change := range map[string]func(*Status){
		"Nothing to do":                  func(*Status) {},
		"Nothing to do: every":           func(s *Status) { s.Members[0].Quota, s.Members[1].Quota = nil, &Quota{UsedBytes: 1 << 40} },
		"b has used 80% of its quota":    func(s *Status) { s.Members[1].Quota = &Quota{UsedBytes: 40, LimitBytes: 50} },
		"`etcdctl compact --physical 7`": func(s *Status) { s.Alarms, s.Members[1].Reachable = []Alarm{{NoSpace, 1}}, false },
		"`etcdctl member remove 2`":      func(s *Status) { s.Alarms = []Alarm{{NoSpace, 1}, {Corrupt, 2}} },
		"endpoint hashkv":                func(s *Status) { s.Alarms = []Alarm{{Corrupt, 0}} },
		"no leader":                      func(s *Status) { s.Alarms, s.Quorum = []Alarm{{NoSpace, 1}}, false },
	} {
		s := &Status{Quorum: true, Phase: version.Stable, Revision: 7}
		for i, name := range []string{"a", "b"} {
			s.Members = append(s.Members, Member{
				ID: ID(i + 1), Name: name, Reachable: true, Healthy: true, Settled: true, Quota: &Quota{UsedBytes: 79, LimitBytes: 100},
			})
		}
		if change(s); !strings.Contains(s.Advice(), want) {
			t.Errorf("got %q, want %q", s.Advice(), want)
		}
	}
}
