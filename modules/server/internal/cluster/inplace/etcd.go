package inplace

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

const (
	// askTimeout bounds a question to a node that may be down.
	askTimeout  = time.Second
	maxDocument = 1 << 20
)

// Etcd is the etcd on this node.
type Etcd interface {
	DialPeer(context.Context) (net.Conn, error)
	// DialAs connects to its gRPC, as the holder of a certificate with that name.
	DialAs(ctx context.Context, name string) (net.Conn, error)
	Version() string
	// Problem is nil while the process runs.
	Problem() error
}

// cluster is etcd's, as one of its members knows it.
type cluster struct {
	ID uint64
	// Members is sorted by ID.
	Members []member
}

// member is in the format of etcd's peer route /members.
type member struct {
	ID         consensus.ID `json:"id"`
	Name       string       `json:"name"`
	PeerURLs   []string     `json:"peerURLs"`
	ClientURLs []string     `json:"clientURLs"`
	Learner    bool         `json:"isLearner"`
}

// notFoundError is the answer of a server that lacks a route.
type notFoundError struct{ url string }

func (e notFoundError) Error() string { return e.url + " is not served" }

func get[Reply any](ctx context.Context, client *http.Client, url string) (reply Reply, _ http.Header, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return reply, nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return reply, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		return reply, response.Header, json.NewDecoder(io.LimitReader(response.Body, maxDocument)).Decode(&reply)
	case http.StatusNotFound:
		return reply, nil, notFoundError{url}
	default:
		return reply, nil, fmt.Errorf("%s answers %s", url, response.Status)
	}
}

// ClusterAt returns the ID of the cluster that a peer port serves, or 0 if there is no answer.
func ClusterAt(ctx context.Context, dialPeer func(context.Context) (net.Conn, error)) uint64 {
	c, _ := listMembers(ctx, dialPeer)
	return c.ID
}

// listMembers needs neither a quorum nor a login.
func listMembers(ctx context.Context, dialPeer func(context.Context) (net.Conn, error)) (c cluster, err error) {
	client := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dialPeer(ctx) },
	}}
	members, header, err := get[[]member](ctx, client, "http://localhost/members")
	if err != nil {
		return c, err
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
	for _, m := range members {
		slices.Sort(m.PeerURLs)
	}
	c.Members = members
	c.ID, err = strconv.ParseUint(header.Get("X-Etcd-Cluster-ID"), 16, 64)
	return c, err
}

// asRoot lends ask a connection on which every right is granted.
func asRoot(ctx context.Context, etcd Etcd, timeout time.Duration, ask func(context.Context, *grpc.ClientConn) error) error {
	conn, err := grpc.NewClient("passthrough:///etcd", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return etcd.DialAs(ctx, auth.Root) }))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return ask(ctx, conn)
}

// askStatus needs no quorum.
func (n *Node) askStatus(ctx context.Context) (status *pb.StatusResponse, err error) {
	err = asRoot(ctx, n.cfg.Etcd, n.cfg.Timeout, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
		status, err = pb.NewMaintenanceClient(conn).Status(ctx, new(pb.StatusRequest))
		return err
	})
	return status, err
}

// askClosed reports whether a move has begun to close etcd, and nobody has opened it since.
// It needs a quorum. A leader that is replaced meanwhile drops the request in silence,
// so the first try should not be awaited for long.
func (n *Node) askClosed(ctx context.Context, timeout time.Duration) (closed bool, err error) {
	err = asRoot(ctx, n.cfg.Etcd, timeout, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
		closed, err = closing.Begun(ctx, conn)
		return err
	})
	return closed, err
}
