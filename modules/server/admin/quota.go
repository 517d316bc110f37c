package admin

import (
	"fmt"
	"slices"
)

// Quota is a member's use of its --quota-backend-bytes.
type Quota struct {
	UsedBytes int64 `json:"used_bytes"`
	// LimitBytes is zero if the member has no quota.
	LimitBytes int64 `json:"limit_bytes,omitempty"`
}

// Percent is the part of the quota that is used, rounded down. It is zero
// without a quota.
func (q Quota) Percent() int {
	if q.LimitBytes == 0 {
		return 0
	}
	return int(100 * float64(q.UsedBytes) / float64(q.LimitBytes))
}

// AlarmType is etcd's name for an alarm.
type AlarmType string

// The alarms.
const (
	// NoSpace refuses every write that adds data.
	NoSpace AlarmType = "NOSPACE"
	// Corrupt refuses every write of keys.
	Corrupt AlarmType = "CORRUPT"
)

// Alarm is an alarm that has been raised and not disarmed.
type Alarm struct {
	Type AlarmType `json:"type"`
	// Member is the one that the alarm is about. It may have been removed since.
	// It is zero for a corruption that no majority could attribute.
	Member ID `json:"member"`
}

// Fullest returns the member that is nearest to its quota, and so will be the
// first to raise [NoSpace]. It reports false if no member gave its use.
func (s *Status) Fullest() (fullest Member, found bool) {
	for _, m := range s.Members {
		if m.Quota != nil && (!found || m.Quota.Percent() > fullest.Quota.Percent()) {
			fullest, found = m, true
		}
	}
	return fullest, found
}

// quotaWarningPercent is the use from which the advice is to free space.
const quotaWarningPercent = 80

// alarmAdvice returns "" if no alarm is raised.
func alarmAdvice(s *Status) string {
	for _, a := range s.Alarms {
		i := slices.IndexFunc(s.Members, func(m Member) bool { return m.ID == a.Member })
		switch {
		case a.Type != Corrupt:
		case i >= 0:
			return fmt.Sprintf("Writes are refused because the data of %s differs from the others'. Run `etcdctl member remove %s`, "+
				"add it again with an empty data directory, and run `etcdctl alarm disarm`.", name(s.Members[i]), a.Member)
		default:
			return "Writes are refused because members' data differed. Compare them with `etcdctl endpoint hashkv --cluster`, " +
				"replace any that still differs or restore a backup, and run `etcdctl alarm disarm`."
		}
	}
	if len(s.Alarms) == 0 {
		return ""
	}
	return "Writes are refused because the quota was reached. " + freeSpace(s) + " Then run `etcdctl alarm disarm`."
}

// quotaAdvice returns "" while there is room.
func quotaAdvice(s *Status) string {
	m, found := s.Fullest()
	if !found || m.Quota.Percent() < quotaWarningPercent {
		return ""
	}
	return fmt.Sprintf("%s has used %d%% of its quota. %s", name(m), m.Quota.Percent(), freeSpace(s))
}

func freeSpace(s *Status) string {
	return fmt.Sprintf("Drop old revisions with `etcdctl compact --physical %d`; if that frees too little, delete keys and compact again, "+
		"or raise --quota-backend-bytes.", s.Revision)
}
