package load

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

func TestOnlyRefusalsCountAsFailedWrites(t *testing.T) {
	for err, want := range map[error]Outcome{
		rpctypes.ErrPermissionDenied: Failed,
		rpctypes.ErrTooManyRequests:  Failed,
		rpctypes.ErrTimeout:          Unknown,
		rpctypes.ErrLeaderChanged:    Unknown,
		rpctypes.ErrNoSpace:          Unknown, // etcd applies the write that fills it
		context.DeadlineExceeded:     Unknown,
	} {
		if got := outcomeOf(Put, err); got != want {
			t.Errorf("%v: got %s, want %s", err, got, want)
		}
	}
}

func TestDamagedValueLosesItsName(t *testing.T) {
	value := expand("3.14", 100)
	if got := nameOf([]byte(value), 100); got != "3.14" {
		t.Fatalf("got %q", got)
	}
	for _, damaged := range []string{"", value[:50], value[:70] + "x" + value[71:]} {
		if got := nameOf([]byte(damaged), 100); !strings.HasPrefix(got, "damaged") {
			t.Errorf("%q is named %q", damaged, got)
		}
	}
}

func TestSummary(t *testing.T) {
	h := History{Operations: []Operation{
		{Kind: Put, Outcome: Acknowledged, Return: time.Second},
		{Kind: Swap, Outcome: Acknowledged, Expect: "a", Seen: "b", Return: 2},
		{Kind: Delete, Outcome: Acknowledged, Return: 1},
		{Kind: Get, Outcome: Failed, Return: 4},
		{Kind: Put, Outcome: Unknown, Return: 3},
	}}
	want := Summary{Acknowledged: 3, Failed: 1, Unknown: 1, Writes: 1, Median: 3, P99: time.Second, Slowest: time.Second}
	if got := h.Summary(); got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
