package control

import (
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

func TestAMemberThatWouldNotContinueTheBackupIsNamed(t *testing.T) {
	for want, follower := range map[string]*admin.BackupStatus{
		"":                            {URL: "file:///a", Key: "1", Problems: []string{"out of date"}},
		"runs without --backup-to":    nil,
		"uploads to file:///b":        {URL: "file:///b", Key: "1"},
		"encrypts with key 2":         {URL: "file:///a", Key: "2"},
		"would not start again: gone": {URL: "file:///a", Key: "1", MemberProblem: "would not start again: gone"},
		"in the clear":                {URL: "file:///a"},
	} {
		o := observation{
			state:   &membership.State{Members: []membership.Member{{ID: 1, Name: "follower"}, {ID: 2, Name: "leader"}, {ID: 3, Name: "down"}}},
			reports: map[consensus.ID]peerstatus.Report{1: {Backup: follower}, 2: {Backup: &admin.BackupStatus{URL: "file:///a", Key: "1", Timeline: 4}}},
		}
		s := o.backup(2)
		if got := strings.Join(s.Problems, "; "); s.Timeline != 4 || !strings.Contains(got, want) || strings.HasPrefix(got, "follower") != (want != "") {
			t.Errorf("got %+v, want %q", s, want)
		}
	}
}
