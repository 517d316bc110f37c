package rollout

import (
	"errors"
	"strings"
	"testing"
)

func TestAFailedRestartNamesTheHoldThatItLeaves(t *testing.T) {
	for size, leavesHold := range map[int]bool{1: true, 3: false} {
		s := healthyCluster(size, "3.6")
		p, err := makeRestartPlan(s, false)
		if err != nil {
			t.Fatal(err)
		}
		r := run{Options: Options{Restart: true}}
		err = r.rollBack(t.Context(), s, p, &memberFailure{1, errors.New("m1 did not come up")})
		if strings.Contains(err.Error(), "rungctl finalize") != leavesHold {
			t.Errorf("with %d members: %v", size, err)
		}
	}
}
