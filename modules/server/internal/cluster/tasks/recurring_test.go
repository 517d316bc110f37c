package tasks

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestATaskThatGetsGoingAndFailsAgainHasOneProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Pointer[rig]
		r := start(t, true, Task[bool]{Name: "replay", During: isOn, LongestPause: passingFor / 2, Run: func(context.Context, bool) error {
			if r := started.Load(); r != nil {
				r.Works("replay")
			}
			return errDown
		}})
		started.Store(r)
		time.Sleep(time.Minute)
		synctest.Wait()
		problems := r.Problems()
		r.set(false)
		if lines := strings.Count(r.log.String(), "\n"); len(problems) != 1 || lines != 1 {
			t.Fatalf("the problems are %q, and %d lines were logged", problems, lines)
		}
	})
}
