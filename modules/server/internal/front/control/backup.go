package control

import (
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
		case theirs != nil && theirs.KeyFileProblem != "":
			s.Problems = append(s.Problems, fmt.Sprintf("%s keeps the keys that it has, and would not start again: %s", m, theirs.KeyFileProblem))
		case !reachable, m.ID == leader:
		case theirs == nil:
			s.Problems = append(s.Problems, fmt.Sprintf("%s runs without --backup-to, so nothing is uploaded while it leads", m))
		case theirs.URL != s.URL:
			s.Problems = append(s.Problems, fmt.Sprintf("%s uploads to %s while it leads; give every member the same --backup-to", m, theirs.URL))
		case theirs.Key != s.Key:
			s.Problems = append(s.Problems, fmt.Sprintf("%s has another key than the leader; give every member the same --backup-key-file", m))
		}
	}
	return &s
}
