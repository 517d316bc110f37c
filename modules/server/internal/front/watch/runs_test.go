package watch

import (
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

func TestRunsJoinRevisionsButEndWithADividedOne(t *testing.T) {
	f, put := newFixture(t, Config{}), "="+strings.Repeat("v", 80)
	f.apply("a"+put, "b"+put, "c"+put+" d"+put, "e"+put, "f"+strings.Repeat(put, 9), "g"+put, "h"+put)
	r := &runs{store: f.store, runBytes: 300}
	_, err := f.store.Events(t.Context(), mvcc.EventQuery{
		From: 1, Bytes: 1 << 20, Memory: new(mvcc.EventMemory),
		Select: func([]byte, int64) (bool, bool) { return true, false },
		Visit:  func(e mvcc.Event) error { return r.add(e, false) },
	})
	check(t, err)

	var got strings.Builder
	taken, _ := r.take()
	for _, run := range taken {
		var resp pb.WatchResponse
		check(t, proto.Unmarshal(run.pieces[0], &resp))
		fmt.Fprintf(&got, " %d in %d-%d:", run.events, run.first, run.last)
		for _, e := range resp.Events {
			got.Write(e.Kv.Key)
		}
	}
	if want := " 3 in 2-4:abc 1 in 4-4:d 1 in 5-5:e 1 in 6-6:f 2 in 7-8:gh"; got.String() != want {
		t.Errorf("the runs are%s, want%s", &got, want)
	}
}
