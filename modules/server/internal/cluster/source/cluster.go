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
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// ErrOtherCluster says that the URLs lead to a cluster other than the one asked for.
var ErrOtherCluster = errors.New("the source's URLs lead to another cluster")

// Config says how to reach the source.
type Config struct {
	URLs []url.URL
	TLS  *tlsconfig.Source
	// CertificateName is the identity of the connections from Dial, if that does the TLS itself.
	CertificateName string
	// User is empty if the source needs no login.
	User string
	// Password is called at each login.
	Password func() (string, error)
	// Key returns the password on the closed source, or nothing while that is open.
	Key func() move.Key
	// Timeout bounds each request, and the wait for a usable member.
	Timeout time.Duration
	// Dial connects to a member.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Cluster is the connections to the source's members.
type Cluster struct {
	cfg Config

	mu     sync.Mutex
	probes []Probe
	// probed is closed and replaced after each probe.
	probed chan struct{}
	// contact is the latest that has begun.
	contact Contact
}

// New returns a client, which connects once it is run.
func New(cfg Config) (*Cluster, error) {
	c := &Cluster{cfg: cfg, probed: make(chan struct{})}
	for _, u := range cfg.URLs {
		m, err := newMember(u, cfg)
		if err != nil {
			return nil, fmt.Errorf("--follow: %s: %w", u.String(), err)
		}
		c.probes = append(c.probes, Probe{Member: m, Err: errNotProbed})
	}
	return c, nil
}

// Run keeps track of the members' health until ctx ends, and then disconnects.
func (c *Cluster) Run(ctx context.Context) {
	var probing sync.WaitGroup
	for i, p := range c.Probes() {
		probing.Go(func() {
			defer func() { _ = p.conn.Close() }() // only fails if it is closed
			for ctx.Err() == nil {
				p = c.record(i, p.next(ctx))
				_ = wake.Sleep(ctx, probeInterval) // the loop looks at ctx
			}
		})
	}
	probing.Wait()
}

// Credentials returns the user that the operator's flags name on the source, and its
// password unless it comes by certificate.
func (c *Cluster) Credentials() (user, password string, err error) {
	if c.cfg.User == "" {
		return c.CertificateName(), "", nil
	}
	password, err = c.cfg.Password()
	return c.cfg.User, password, err
}

// CertificateName returns the common name in --follow-cert, if there is one.
func (c *Cluster) CertificateName() string {
	if c.cfg.TLS == nil {
		return c.cfg.CertificateName
	}
	pair, _ := c.cfg.TLS.Client("").GetClientCertificate(nil) // it returns what has been loaded
	if pair.Leaf == nil {
		return ""
	}
	return pair.Leaf.Subject.CommonName
}

// Pick waits for a member that works, and prefers the leader. A clusterID of zero
// accepts any cluster.
func (c *Cluster) Pick(ctx context.Context, clusterID uint64) (*Member, error) {
	if m := c.Usable(clusterID); m != nil {
		return m, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	for {
		probes, changed := c.watch()
		m, err := choose(probes, clusterID)
		if _, old := errors.AsType[TooOld](err); m != nil || old || errors.Is(err, ErrOtherCluster) {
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

// Unusable says why Usable has found no member.
func (c *Cluster) Unusable(clusterID uint64) error {
	_, err := choose(c.Probes(), clusterID)
	return cmp.Or(err, errors.New("the connection to the source has only just come back"))
}

func choose(probes []Probe, clusterID uint64) (chosen *Member, err error) {
	var failures []string
	var leader *Member
	others := 0
	for _, p := range probes {
		switch header := p.Status.GetHeader(); {
		case p.tooOld != nil:
			// One member that is too old rules out all: a request to another would reach it
			// through the source's log.
			return nil, p.tooOld
		case p.Err != nil:
			failures = append(failures, fmt.Sprintf("%s: %v", p.URL, p.Err))
		case p.conn.GetState() != connectivity.Ready:
			failures = append(failures, p.URL+": the connection broke")
		case clusterID != 0 && header.GetClusterId() != clusterID:
			failures = append(failures, fmt.Sprintf("%s: it belongs to cluster %x, and not to %x", p.URL, header.GetClusterId(), clusterID))
			others++
		case p.Status.Leader == header.GetMemberId():
			leader = cmp.Or(leader, p.Member)
		default:
			chosen = cmp.Or(chosen, p.Member)
		}
	}
	switch chosen = cmp.Or(leader, chosen); {
	case chosen != nil:
		return chosen, nil
	case 2*others > len(probes):
		return nil, fmt.Errorf("%w: %s", ErrOtherCluster, strings.Join(failures, "; "))
	default:
		return nil, fmt.Errorf("no member of the source is usable: %s", strings.Join(failures, "; "))
	}
}

// WhileUsable returns a context that ends when a probe of m fails, or the contact
// with the source breaks. A stream from a member that hangs, or is cut off, would
// otherwise only fall silent.
func (c *Cluster) WhileUsable(ctx context.Context, m *Member) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	contact, done := c.Contact(), make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			probes, changed := c.watch()
			for _, p := range probes {
				if p.link == m.link && p.Err != nil {
					cancel(fmt.Errorf("%s: %w", m.URL, p.Err))
				}
			}
			if c.Contact() != contact {
				cancel(errors.New("every connection to the source was lost"))
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, func() { cancel(nil); <-done }
}
