package source

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

func deletion(key string, revision int64) *mvccpb.Event {
	return &mvccpb.Event{Type: mvccpb.DELETE, Kv: &mvccpb.KeyValue{Key: []byte(key), ModRevision: revision}}
}

// expectEvents fails unless the revisions are the events, divided where they should be.
func expectEvents(t *testing.T, revisions []Revision, want []*mvccpb.Event) {
	t.Helper()
	for i, r := range revisions {
		if i > 0 && revisions[i-1].Number == r.Number {
			t.Fatalf("revision %d is divided", r.Number)
		}
		var put [][]byte
		deletions := 0
		for rest, kv := r.Events, new(mvccpb.KeyValue); len(rest) > 0; want = want[1:] {
			rest = rest.Cut(kv)
			if len(want) == 0 || kv.ModRevision != r.Number || !proto.Equal(move.Change(r.Number, 0, kv), move.Change(want[0].Kv.GetModRevision(), 0, want[0].Kv)) {
				t.Fatalf("revision %d has %v, and these are to come: %v", r.Number, kv, want)
			}
			if kv.Version == 0 {
				deletions++
			} else {
				put = append(put, kv.Key)
			}
		}
		if deletions != r.Deletions || !slices.EqualFunc(put, r.Put, slices.Equal) {
			t.Fatalf("revision %d deletes %d keys and puts %q, but says %d and %q", r.Number, deletions, put, r.Deletions, r.Put)
		}
	}
	if len(want) > 0 {
		t.Fatalf("%d events are missing", len(want))
	}
}

func FuzzWatchResponseIsReadAsProtobufReadsIt(f *testing.F) {
	put := &mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("k"), Value: []byte("v"), CreateRevision: 3, ModRevision: 7, Version: 2, Lease: -5}}
	seed, err := proto.Marshal(&pb.WatchResponse{Header: &pb.ResponseHeader{Revision: 8}, Fragment: true, Events: []*mvccpb.Event{deletion("a", 7), put, deletion("b", 8)}})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Add(slices.Concat(seed, seed))
	f.Add(seed[:len(seed)-1])
	f.Fuzz(func(t *testing.T, message []byte) {
		var got watchResponse
		var want pb.WatchResponse
		err := got.parse(slices.Clone(message))
		if proto.Unmarshal(message, &want) != nil {
			return
		}
		if err != nil || got.Fragment != want.Fragment || got.CompactRevision != want.CompactRevision || got.Canceled != want.Canceled {
			t.Fatalf("read %v, %v; want %v", &got.WatchResponse, err, &want)
		}
		expectEvents(t, got.revisions, want.Events)
	})
}

func TestEventsThatAreCutShortAreRefused(t *testing.T) {
	whole, err := proto.Marshal(&pb.WatchResponse{Events: []*mvccpb.Event{deletion("a", 7)}})
	if err != nil {
		t.Fatal(err)
	}
	for n := 1; n < len(whole); n++ {
		if _, err := Events(whole[:n]).Revisions(); err == nil {
			t.Errorf("%d bytes of %d were accepted", n, len(whole))
		}
	}
}

// fragmenting sends its events in one response, or in fragments of seven.
type fragmenting struct {
	pb.UnimplementedWatchServer
	events []*mvccpb.Event
}

func (s fragmenting) Watch(stream pb.Watch_WatchServer) error {
	request, err := stream.Recv()
	if err == nil {
		err = stream.Send(&pb.WatchResponse{Created: true})
	}
	for rest := s.events; err == nil && len(rest) > 0; {
		n := len(rest)
		if request.GetCreateRequest().Fragment {
			n = min(n, 7)
		}
		err, rest = stream.Send(&pb.WatchResponse{Events: rest[:n], Fragment: n < len(rest)}), rest[n:]
	}
	return err
}

func TestAResponseThatIsTooLargeComesAgainInFragments(t *testing.T) {
	var events []*mvccpb.Event
	for revision, keys := range []int{1, 6, 100, 2, 2, 30} {
		for i := range keys {
			events = append(events, deletion(fmt.Sprint(i), int64(revision+2)))
		}
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.MaxSendMsgSize(500))
	pb.RegisterWatchServer(server, fragmenting{events: events})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	m, err := newMember(url.URL{Scheme: "http", Host: listener.Addr().String()}, Config{Timeout: time.Minute, Dial: new(net.Dialer).DialContext, Key: func() move.Key { return "" }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.conn.Close() })

	watch := func() (all []Revision, err error) {
		next, err := m.Watch(t.Context(), 2)
		for err == nil && len(all) < 6 {
			var more []Revision
			more, err = next()
			all = append(all, more...)
		}
		return all, err
	}
	if _, err := watch(); !TooLarge(err) {
		t.Fatalf("without fragments: %v", err)
	}
	revisions, err := watch()
	if err != nil {
		t.Fatal(err)
	}
	expectEvents(t, revisions, events)
}
