package display

import (
	"fmt"
	"strings"

	"github.com/rungkv/rung/modules/server/admin"
)

// quotaAndAlarms gives a line for the fullest member, and one for each alarm.
func quotaAndAlarms(s *admin.Status) string {
	var b strings.Builder
	switch m, found := s.Fullest(); {
	case !found:
	case m.Quota.LimitBytes == 0:
		fmt.Fprintf(&b, "Quota: none; %s used\n", size(m.Quota.UsedBytes))
	default:
		fmt.Fprintf(&b, "Quota: %s of %s used (%d%%)\n", size(m.Quota.UsedBytes), size(m.Quota.LimitBytes), m.Quota.Percent())
	}
	for _, a := range s.Alarms {
		fmt.Fprintf(&b, "Alarm: %s on member %s\n", a.Type, a.Member)
	}
	return b.String()
}
