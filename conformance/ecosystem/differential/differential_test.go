package differential

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 4, "how many seeds to run")
	steps     = flag.Int("steps", 2500, "steps for each seed")
)

const (
	stepTimeout = 30 * time.Second
	// maxDifferences ends a replay. Later ones mostly follow from the first.
	maxDifferences = 5
)

// exchange is a step and etcd's answer to it.
type exchange struct {
	step   step
	answer answer
}

// serve starts a cluster, and returns a follower if it has one.
func serve(t *testing.T, subject rig.Subject, members int) *cluster.Member {
	t.Helper()
	c := rig.Start(t, cluster.Config{
		Members: subject.Members(t, members, rig.Newest),
		Flags:   []string{"--bcrypt-cost=4", "--max-txn-ops=" + strconv.Itoa(maxTxnOps)},
	})
	ordered, err := c.LeaderLast(rig.Context(t))
	require.NoError(t, err)
	return ordered[0]
}

func takeStep(t *testing.T, s *session, next step) answer {
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	return next.take(ctx, s)
}

// record runs a generator against etcd.
func record(t *testing.T, seed uint64, count int) (script []exchange) {
	t.Helper()
	etcd := serve(t, rig.Etcd, 1)
	defer etcd.Kill()
	g := &generator{random: rand.New(rand.NewPCG(seed, 0)), reference: dial(t, etcd), logins: map[streamID]login{}}
	g.take = func(next step) answer {
		got := takeStep(t, g.reference, next)
		require.True(t, etcd.Running(), "etcd has crashed on %s", next)
		script = append(script, exchange{next, got})
		return got
	}
	for g.prepare(); len(script) < count; {
		g.next()
	}
	g.drain()
	return script
}

// replay describes the first steps to which a server answers otherwise than etcd.
func replay(t *testing.T, s *session, script []exchange) (differences []string) {
	for i, e := range script {
		if got := takeStep(t, s, e.step); got != e.answer {
			differences = append(differences, fmt.Sprintf("step %d: %.4000s\netcd: %.4000s\nRung: %.4000s", i, e.step, e.answer, got))
		}
		if len(differences) == maxDifferences {
			break
		}
	}
	return differences
}

// Even seeds go to a follower of three members, odd ones to a lone member.
func TestRandomRequests(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			script := record(t, seed, *steps)
			t.Log(summarize(script))
			rig.Each(t, func(t *testing.T, subject rig.Subject) {
				members := []int{3, 1}[seed%2]
				for _, difference := range replay(t, dial(t, serve(t, subject, members)), script) {
					t.Error(difference)
				}
			})
		})
	}
}

func summarize(script []exchange) string {
	var refusals []answer
	losses := 0
	for _, e := range script {
		if _, lost := e.step.(loseAccess); lost {
			losses++
		} else if e.answer.failed() {
			refusals = append(refusals, e.answer)
		}
	}
	slices.Sort(refusals)
	return fmt.Sprintf("%d steps, %d in which watchers lose access, %d refused, with %d different errors",
		len(script), losses, len(refusals), len(slices.Compact(refusals)))
}

func TestPlantedDifferencesAreFound(t *testing.T) {
	script := record(t, 1, 400)
	for name, fault := range map[string]struct {
		plant grpc.DialOption
		found string
	}{
		"a count that stops at the limit": {found: ": Range ", plant: afterCall(func(reply any, err error) error {
			if r, ok := reply.(*pb.RangeResponse); ok && r.More {
				r.Count = int64(len(r.Kvs))
			}
			return err
		})},
		"an error in other words": {found: "Rung: error NotFound: no such lease", plant: afterCall(func(_ any, err error) error {
			if status.Code(err) == codes.NotFound {
				return status.Error(codes.NotFound, "no such lease")
			}
			return err
		})},
		"a lost event": {found: "watch stream", plant: grpc.WithStreamInterceptor(loseEvents)},
	} {
		t.Run(name, func(t *testing.T) {
			differences := replay(t, dial(t, serve(t, rig.Subjects()[0], 1), fault.plant), script)
			require.Contains(t, strings.Join(differences, "\n"), fault.found)
		})
	}
}

func afterCall(change func(reply any, err error) error) grpc.DialOption {
	return grpc.WithUnaryInterceptor(func(ctx context.Context, path string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		return change(reply, invoke(ctx, path, request, reply, conn, options...))
	})
}

func loseEvents(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, path string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, path, options...)
	return lossyStream{stream}, err
}

type lossyStream struct{ grpc.ClientStream }

func (s lossyStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if r, ok := message.(*pb.WatchResponse); ok && len(r.Events) > 1 {
		r.Events = r.Events[1:]
	}
	return err
}

func TestEveryRPCIsImplemented(t *testing.T) {
	require.Len(t, methods(), 42)
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		s := dial(t, serve(t, subject, 1))
		for _, m := range methods() {
			request := empty(m.Input())
			if watch, ok := request.(*pb.WatchRequest); ok {
				watch.RequestUnion = &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{}}
			}
			// An empty request may be refused, but only by the method's own code.
			_, err := s.invoke(rig.Context(t), m, request)
			require.NotContains(t, []codes.Code{codes.Unimplemented, codes.Unavailable, codes.Internal, codes.DeadlineExceeded},
				status.Code(err), "%s: %v", m.FullName(), err)
		}
	})
}
