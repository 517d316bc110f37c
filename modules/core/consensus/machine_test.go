package consensus_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
)

func TestConfigurationWith(t *testing.T) {
	const before = "[2 5] [3]"
	c := consensus.Configuration{Voters: append(make([]consensus.ID, 0, 8), 2, 5), Learners: []consensus.ID{3}}
	for _, tc := range []struct {
		id   consensus.ID
		role consensus.Role
		want string // empty if the change is invalid
	}{
		{1, consensus.Learner, "[2 5] [1 3]"},
		{3, consensus.Voter, "[2 3 5] []"},
		{3, consensus.Absent, "[2 5] []"},
		{2, consensus.Absent, "[5] [3]"},
		{2, consensus.Voter, before},
		{9, consensus.Absent, before},
		{9, consensus.Voter, ""},
		{2, consensus.Learner, ""},
		{0, consensus.Learner, ""},
		{3, consensus.Voter + 1, ""},
	} {
		next, err := c.With(tc.id, tc.role)
		got := fmt.Sprint(next.Voters, next.Learners)
		if invalid := tc.want == ""; errors.Is(err, consensus.ErrInvalid) != invalid || !invalid && got != tc.want {
			t.Errorf("With(%v, %d) = %s, %v; want %q", tc.id, tc.role, got, err, tc.want)
		}
		if now := fmt.Sprint(c.Voters, c.Learners); now != before {
			t.Fatalf("With(%v, %d) changed its receiver to %s", tc.id, tc.role, now)
		}
	}
	sole := consensus.Configuration{Voters: []consensus.ID{1}, Learners: []consensus.ID{2}}
	if _, err := sole.With(1, consensus.Absent); !errors.Is(err, consensus.ErrInvalid) {
		t.Errorf("removing the last voter gave %v", err)
	}
}
