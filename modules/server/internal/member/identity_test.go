package member

import (
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

func TestSettingsStandForAnotherMemberOnlyIfNothingInThemIsTheOwners(t *testing.T) {
	members := []membership.Member{
		{ID: 1, Name: "m1", PeerURLs: []string{"http://a:1", "http://a:2"}},
		{ID: 2, Name: "m2", PeerURLs: []string{"http://b:1"}},
		{ID: 3, PeerURLs: []string{"http://c:1"}},
	}
	for what, tc := range map[string]struct {
		name, url string
		meant     consensus.ID
	}{
		"unchanged":                         {"m1", "http://a:1", 0},
		"renamed, even to another's name":   {"m2", "http://a:2", 0},
		"moved, even to another's address":  {"m1", "http://b:1", 0},
		"renamed and moved":                 {"new", "http://new:1", 0},
		"another's settings":                {"m2", "http://b:1", 2},
		"another's name, at a new address":  {"m2", "http://new:1", 2},
		"the address of one that was added": {"m3", "http://c:1", 3},
	} {
		if m, found := meantInstead(members[0], members, tc.name, []string{tc.url}); m.ID != tc.meant || found != (tc.meant != 0) {
			t.Errorf("%s: got member %s, %t", what, m.ID, found)
		}
	}
}
