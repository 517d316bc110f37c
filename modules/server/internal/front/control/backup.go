package control

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
)

// backup returns the leader's status of the backup, or else another member's. It adds each member
// that would not continue the backup if it led.
func (o observation) backup(leader consensus.ID) *admin.BackupStatus {
	found := o.reports[leader].Backup
	for _, m := range o.state.Members {
		if theirs := o.reports[m.ID].Backup; found == nil {
			found = theirs
		}
	}
	if found == nil {
		return nil
	}
	s := *found
	s.Problems = slices.Clone(s.Problems)
	for _, m := range o.state.Members {
		report, reachable := o.reports[m.ID]
		switch theirs := report.Backup; {
		case theirs != nil && theirs.MemberProblem != "" && len(found.Problems) == 0: // or each would repeat that the store is down
			s.Problems = append(s.Problems, fmt.Sprintf("%s %s", m, theirs.MemberProblem))
		case !reachable, m.ID == leader:
		case theirs == nil:
			s.Problems = append(s.Problems, fmt.Sprintf("%s runs without --backup-to, so nothing is uploaded while it leads", m))
		case theirs.URL != s.URL:
			s.Problems = append(s.Problems, fmt.Sprintf("%s uploads to %s while it leads; give every member the same --backup-to", m, theirs.URL))
		case theirs.Key == "" && s.Key != "":
			s.Problems = append(s.Problems, fmt.Sprintf("%s runs with --backup-unencrypted, and would upload all data in the clear if it led", m))
		case theirs.Key != s.Key:
			s.Problems = append(s.Problems, fmt.Sprintf("%s encrypts with key %s, and the leader with %s; give every member the key file that has both, and overwrite none that has another",
				m, theirs.Key, cmp.Or(s.Key, "none")))
		}
	}
	return &s
}
