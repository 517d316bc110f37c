package rollout

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

func TestWatcher(t *testing.T) {
	// Each letter is how m2 is found, and two seconds pass between letters.
	found := map[rune]func(*admin.Member) error{
		'.': func(*admin.Member) error { return nil },
		'd': func(m *admin.Member) error { stop(m); return nil },
		'r': func(m *admin.Member) error { m.StartedAt = m.StartedAt.Add(time.Second); return nil },
		'o': func(m *admin.Member) error { m.StartedAt = time.Time{}; return nil }, // by an older reporter
		'u': func(m *admin.Member) error { m.Healthy = false; return nil },
		'p': func(m *admin.Member) error { m.Problem = "disk full"; return nil },
		'?': func(*admin.Member) error { return errors.New("no answer") },
	}
	cluster := func() state {
		s := healthyCluster(3, "3.6")
		s.Members[1].StartedAt = time.Unix(1, 0)
		return s
	}
	for history, want := range map[string]string{
		"....": "", ".o.o": "", "uuu.uuu.": "", "??.": "",
		"..d":  "m2 is not reachable",
		"..r":  "m2 has stopped and started again",
		"uuuu": "m2 has not caught up",
		"pppp": "m2 keeps failing: disk full",
		"u???": "no answer",
	} {
		w, got := watcher{baseline: cluster()}, ""
		for i, letter := range history {
			s := cluster()
			err := found[letter](&s.Members[1])
			if failure := w.judge(time.Unix(int64(1+2*i), 0), s, err); failure != nil {
				if got = failure.Error(); i < len(history)-1 {
					t.Errorf("%s: failed early, at %d", history, i)
				}
			}
		}
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", history, got, want)
		}
	}
}
