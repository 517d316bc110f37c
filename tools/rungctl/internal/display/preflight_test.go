package display

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

func TestALongPreflightShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		read := int64(-1 << 30)
		stop := FollowPreflight(t.Context(), func(context.Context) (*admin.Status, error) {
			read += 1 << 30
			return &admin.Status{Members: []admin.Member{{Name: "a", CheckedBytes: read}, {Name: "done"}}}, nil
		}, func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) })
		time.Sleep(3*preflightReportEvery + time.Second)
		stop()
		if want := []string{"Checking the data: a has read " + size(1<<30), "Checking the data: a has read " + size(2<<30)}; !slices.Equal(lines, want) {
			t.Errorf("got %q, want %q", lines, want)
		}
	})
}
