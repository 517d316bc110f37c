package integrity

import (
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
)

func TestSuspects(t *testing.T) {
	type answers = map[consensus.ID][]hash
	good, bad, later := hash{1, 9, 0xaa}, hash{1, 9, 0xbb}, hash{9, 20, 0xcc}
	for name, tc := range map[string]struct {
		answers answers
		want    []consensus.ID
	}{
		"all agree":                        {answers{1: {good}, 2: {good}, 3: {good}}, nil},
		"one differs":                      {answers{1: {good}, 2: {bad}, 3: {good}}, []consensus.ID{2}},
		"no majority":                      {answers{1: {good}, 2: {bad}}, []consensus.ID{alarm.Everyone}},
		"nothing comparable":               {answers{1: {good}, 2: {later}, 3: nil}, nil},
		"only one has hashed the newest":   {answers{1: {good, later}, 2: {good}, 3: {bad}}, []consensus.ID{3}},
		"the damage was compacted away":    {answers{1: {good, later}, 2: {bad, later}}, nil},
		"equal revisions, other beginning": {answers{1: {good}, 2: {{5, 9, 0xdd}}}, nil},
	} {
		if got := suspects(tc.answers); !slices.Equal(got, tc.want) {
			t.Errorf("%s: suspects %v, want %v", name, got, tc.want)
		}
	}
}
