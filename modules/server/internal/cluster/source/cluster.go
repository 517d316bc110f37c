// Package source is a client of the cluster that a move follows, which is etcd or
// Rung. It uses etcd's API alone.
//
// It repeats a request only after a refusal of its login, which shows that the
// request did nothing. A write is therefore never applied twice.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	probeInterval = 250 * time.Millisecond
	probeTimeout  = 2 * time.Second
)

// ErrOtherCluster says that the URLs lead to a cluster other than the one asked for.
var ErrOtherCluster = errors.New("the source's URLs lead to another cluster")

// Config says how to reach the source.
type Config struct {
	URLs []url.URL
	TLS  *tlsconfig.Source
	// User is empty if the source needs no login.
	User string
	// Password is called at each login.
	Password func() (string, error)
}

// Cluster is the connections to the source's members.
type Cluster struct {
	members []*Member

	mu     sync.Mutex
	probes map[*Member]Probe
	// probed is closed and replaced after each probe.
	probed chan struct{}
}

// Probe is the latest look at one member.
type Probe struct {
	*Member
	// Status is the last answer, and At its time.
	Status *pb.StatusResponse
	At     time.Time
	// Err says why the member is of no use now.
	Err error
}

// New returns a client, which connects once it is run.
func New(cfg Config) (*Cluster, error) {
	c := &Cluster{probes: map[*Member]Probe{}, probed: make(chan struct{})}
	for _, u := range cfg.URLs {
		m, err := newMember(u, cfg)
		if err != nil {
			return nil, fmt.Errorf("--follow: %s: %w", u.String(), err)
		}
		c.members, c.probes[m] = append(c.members, m), Probe{Member: m, Err: errors.New("it has not answered yet")}
	}
	return c, nil
}

// Run keeps track of the members' health until ctx ends, and then disconnects.
func (c *Cluster) Run(ctx context.Context) {
	var probing sync.WaitGroup
	for _, m := range c.members {
		probing.Go(func() {
			defer m.close()
			for ctx.Err() == nil {
				c.probe(ctx, m)
				_ = wake.Sleep(ctx, probeInterval) // the loop looks at ctx
			}
		})
	}
	probing.Wait()
}

func (c *Cluster) probe(ctx context.Context, m *Member) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, err := m.Maintenance.Status(ctx, new(pb.StatusRequest))
	switch {
	case err != nil:
		err = errors.New(status.Convert(err).Message())
	case reply.Leader == 0:
		err = errors.New("it has no leader")
	case reply.IsLearner:
		err = errors.New("it is a learner")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.probes[m]
	if p.Err = err; err == nil {
		p.Status, p.At = reply, time.Now()
	}
	c.probes[m] = p
	close(c.probed)
	c.probed = make(chan struct{})
}

// Probes returns the latest look at each member, in the order of the URLs.
func (c *Cluster) Probes() []Probe {
	probes, _ := c.watch()
	return probes
}

func (c *Cluster) watch() (probes []Probe, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.members {
		probes = append(probes, c.probes[m])
	}
	return probes, c.probed
}

// Pick waits for a member that works, and prefers the leader. A clusterID of zero
// accepts any cluster.
func (c *Cluster) Pick(ctx context.Context, clusterID uint64) (*Member, error) {
	for {
		probes, changed := c.watch()
		m, err := choose(probes, clusterID)
		if m != nil || errors.Is(err, ErrOtherCluster) {
			return m, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, err
		}
	}
}

// Usable is Pick without the wait. It returns nil if no member works.
func (c *Cluster) Usable(clusterID uint64) *Member {
	m, _ := choose(c.Probes(), clusterID)
	return m
}

func choose(probes []Probe, clusterID uint64) (chosen *Member, err error) {
	var failures []string
	others := 0
	for _, p := range probes {
		switch header := p.Status.GetHeader(); {
		case p.Err != nil:
			failures = append(failures, fmt.Sprintf("%s: %v", p.URL, p.Err))
		case p.Conn.GetState() != connectivity.Ready:
			failures = append(failures, p.URL+": the connection broke")
		case clusterID != 0 && header.GetClusterId() != clusterID:
			failures = append(failures, fmt.Sprintf("%s: it belongs to cluster %x, and not to %x", p.URL, header.GetClusterId(), clusterID))
			others++
		case p.Status.Leader == header.GetMemberId():
			return p.Member, nil
		default:
			chosen = cmp.Or(chosen, p.Member)
		}
	}
	switch {
	case chosen != nil:
		return chosen, nil
	case 2*others > len(probes):
		return nil, fmt.Errorf("%w: %s", ErrOtherCluster, strings.Join(failures, "; "))
	default:
		return nil, fmt.Errorf("no member of the source is usable: %s", strings.Join(failures, "; "))
	}
}

// WhileUsable returns a context that ends when a probe of m fails. A stream from
// a member that hangs, or is cut off, would otherwise only fall silent.
func (c *Cluster) WhileUsable(ctx context.Context, m *Member) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			c.mu.Lock()
			err, changed := c.probes[m].Err, c.probed
			c.mu.Unlock()
			if err != nil {
				cancel(fmt.Errorf("%s: %w", m.URL, err))
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, func() { cancel(nil); <-done }
}
