package admin

import (
	"fmt"
	"time"
)

// BackupStatus is the continuous backup, as its writer, the leader, last knew it.
type BackupStatus struct {
	// URL holds no credentials.
	URL string `json:"url"`
	// Key names the key that encrypts, and is empty if there is none.
	Key string `json:"key,omitempty"`
	// Timeline is the one that is being written, or zero before the first.
	Timeline uint64 `json:"timeline,omitempty"`

	// Oldest and Newest bound what can be restored. They are zero while nothing can.
	Oldest BackupPoint `json:"oldest,omitzero"`
	Newest BackupPoint `json:"newest,omitzero"`
	// Uploaded is the last revision in the store. It is above Newest while a timeline's first
	// snapshot is on its way.
	Uploaded int64 `json:"uploaded_revision,omitempty"`
	// BehindSeconds is the age of the oldest write that cannot be restored, or zero if all can.
	BehindSeconds float64 `json:"behind_seconds"`

	// Check is zero before the first.
	Check BackupCheck `json:"check,omitzero"`
	// Gap is the latest within the retention, if there is one.
	Gap BackupGap `json:"gap,omitzero"`
	// MemberProblem concerns only the member that reports, and follows its name.
	MemberProblem string `json:"member_problem,omitempty"`
	// Problems is empty if nothing needs an operator.
	Problems []string `json:"problems,omitempty"`
}

// BackupPoint is a revision, and a time at which the cluster had it.
type BackupPoint struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
}

// BackupCheck is a restore that the cluster has compared with its own hashes.
type BackupCheck struct {
	BackupPoint
	// Problem is empty if they were equal.
	Problem string `json:"problem,omitempty"`
}

// BackupGap is the place at which a timeline could not be continued, so that the next began.
type BackupGap struct {
	// After is the end of the one, and Until the start of the other.
	After  BackupPoint `json:"after,omitzero"`
	Until  BackupPoint `json:"until"`
	Reason string      `json:"reason"`
}

// recentGap is how long the advice names a gap.
const recentGap = 24 * time.Hour

func (b *BackupStatus) advice() string {
	switch {
	case b == nil:
	case len(b.Problems) > 0:
		return fmt.Sprintf("Mend the backup: %s.", b.Problems[0])
	case b.Gap.Reason != "" && b.Newest.Time.Sub(b.Gap.Until.Time) < recentGap:
		return fmt.Sprintf("The backup works again, but find out why it had a gap: %s.", b.Gap.Reason)
	}
	return ""
}
