package differential

import (
	"context"
	"fmt"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// etcd checks a watcher's permission only at its creation, and Rung for as long as
// it lives. So after each change to auth, etcd is asked which watchers it would no
// longer create, and Rung must end those. If it ends another, the next drain differs.

// login is whom the watchers of a stream were created for.
type login struct {
	// user is anonymous if auth was off.
	user user
	// ended is set once the user has been deleted or given a password.
	ended bool
}

// restrict makes a call that may take access away, and expects the end of the
// watchers that lose it.
func (g *generator) restrict(by user, rpc protoreflect.Name, request proto.Message) {
	// An event that is on its way may be lost with its watcher.
	if g.authOn {
		g.drain()
	}
	if g.call(by, rpc, request).failed() {
		return
	}
	switch r := request.(type) {
	case *pb.AuthUserDeleteRequest:
		g.endLogins(user(r.Name))
	case *pb.AuthUserChangePasswordRequest:
		g.endLogins(user(r.Name))
	}
	if g.authOn {
		g.expectLosses()
	}
}

func (g *generator) endLogins(of user) {
	for stream, l := range g.logins {
		if l.user == of {
			g.logins[stream] = login{user: of, ended: true}
		}
	}
}

func (g *generator) expectLosses() {
	for _, stream := range slices.Clone(g.streams) {
		live := g.reference.streams[stream].live
		loss := loseAccess{stream: stream, watchers: slices.Sorted(maps.Keys(live))}
		switch l := g.logins[stream]; {
		case l.user == anonymous:
			loss.streamError = status.Error(codes.Unavailable, "etcdserver: user name is empty; log in again, and resume the watch")
		case l.ended:
			loss.streamError = status.Error(codes.Unavailable, "etcdserver: invalid auth token; log in again, and resume the watch")
		default:
			loss.watchers = slices.DeleteFunc(loss.watchers, func(id int64) bool { return g.mayRead(l.user, live[id]) })
			if len(loss.watchers) == len(live) {
				loss.streamError = rpctypes.ErrGRPCPermissionDenied
			}
		}
		if len(loss.watchers) == 0 {
			continue
		}
		g.take(loss)
		if loss.streamError != nil {
			g.forget(stream)
		}
	}
}

// mayRead asks etcd whether a user may read a watcher's keys. It changes nothing
// that a step can see, and so is not recorded.
func (g *generator) mayRead(u user, watcher *pb.WatchCreateRequest) bool {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	read := &pb.RangeRequest{Key: watcher.Key, RangeEnd: watcher.RangeEnd, CountOnly: true}
	if len(read.Key) == 0 {
		read.Key = []byte{0} // as a watch takes it
	}
	for _, password := range []string{"one", "two", rootPassword} {
		granted, err := pb.NewAuthClient(g.reference.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: string(u), Password: password})
		if err != nil {
			continue
		}
		_, err = pb.NewKVClient(g.reference.conn).Range(metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, granted.Token), read)
		if err != nil && status.Code(err) != codes.PermissionDenied {
			panic(fmt.Sprintf("etcd does not say whether %q may read %s: %v", u, text(read), err))
		}
		return err == nil
	}
	panic(fmt.Sprintf("the generator cannot log in as %q", u))
}

// loseAccess is a step in which Rung ends watchers by itself, and etcd's are
// cancelled to match.
type loseAccess struct {
	stream   streamID
	watchers []int64
	// streamError ends the stream, if none of its watchers is left.
	streamError error
}

func (l loseAccess) String() string {
	return fmt.Sprintf("watchers %v of stream %d lose their permission", l.watchers, l.stream)
}

// take answers for etcd with what is expected of Rung.
func (l loseAccess) take(ctx context.Context, s *session) answer {
	w := s.streams[l.stream]
	if l.streamError != nil {
		delete(s.streams, l.stream)
		defer w.close()
		if s.etcd {
			return failure(l.streamError)
		}
		return failure(w.await(ctx, func() {}, func(*pb.WatchResponse) bool { return false })) + w.report()
	}
	if s.etcd {
		for _, id := range l.watchers {
			w.requestCancel(id)
		}
	}
	err := w.await(ctx, func() {}, func(r *pb.WatchResponse) bool {
		if s.etcd && r.Canceled {
			r.CancelReason = rpctypes.ErrGRPCPermissionDenied.Error()
			w.seen[r.WatchId] = []string{text(normalize(r))}
		}
		return !slices.ContainsFunc(l.watchers, w.has)
	})
	if err != nil {
		return failure(err) + w.report()
	}
	return w.report()
}
