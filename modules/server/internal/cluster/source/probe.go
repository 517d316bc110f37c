package source

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const (
	probeInterval = 250 * time.Millisecond
	probeTimeout  = 2 * time.Second
	// silenceLimit is the longest time between two answers of a member that is in contact.
	silenceLimit = 3 * time.Second
)

var errNotProbed = errors.New("it has not answered yet")

// Probe is the latest look at one member.
type Probe struct {
	*Member
	// Status is the last answer, and At its time.
	Status *pb.StatusResponse
	At     time.Time
	// Err says why the member is of no use now.
	Err error

	// rung says that the member is Rung and not etcd. The probe finds that out only for a
	// version that would be too early a patch of etcd.
	rung bool
	// tooOld is a [TooOld] or nil.
	tooOld error
	// answering says that the latest probe was answered, on the connection dial.
	answering bool
	dial      uint64
}

// Contact numbers the periods in which some member of the source has been answering
// without a break. A restore stops every member, so within one period the source keeps
// its history. It is zero while no member answers.
type Contact uint64

// Contact returns the present period.
func (c *Cluster) Contact() Contact {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.ContainsFunc(c.probes, Probe.inContact) {
		return 0
	}
	return c.contact
}

func (p Probe) inContact() bool {
	return p.answering && p.dial == p.dials.Load() && time.Since(p.At) < silenceLimit && p.conn.GetState() == connectivity.Ready
}

// Probed reports whether every member has been looked at.
func (c *Cluster) Probed() bool {
	return !slices.ContainsFunc(c.Probes(), func(p Probe) bool { return errors.Is(p.Err, errNotProbed) })
}

// Refuses reports whether a member has refused the login of its latest probe.
func (c *Cluster) Refuses() bool {
	return slices.ContainsFunc(c.Probes(), func(p Probe) bool { return Refused(p.Err) })
}

// Probes returns the latest look at each member, in the order of the URLs.
func (c *Cluster) Probes() []Probe {
	probes, _ := c.watch()
	return probes
}

// watch returns a slice that is never modified.
func (c *Cluster) watch() (probes []Probe, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.probes, c.probed
}

// next looks at the member again.
func (p Probe) next(ctx context.Context) Probe {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, err := p.Member.Status(ctx)
	dial := p.dials.Load()
	if err == nil && (dial != p.dial || reply.Version != p.Status.GetVersion()) {
		if p.rung = false; (Probe{Member: p.Member, Status: reply}).Needs(Closing) != nil {
			p.rung, err = p.isRung(ctx)
		}
	}
	if err != nil {
		if !Refused(err) {
			err = errors.New(status.Convert(err).Message())
		}
		// A member that refuses the login is still the process that answered before.
		if p.Err, p.answering = err, Refused(err) && p.inContact(); p.answering {
			p.At = time.Now()
		}
		return p
	}
	p.Status, p.At, p.answering, p.dial = reply, time.Now(), true, dial
	switch p.tooOld = p.Needs(Following); {
	case p.tooOld != nil:
		p.Err = p.tooOld
	case reply.Leader == 0:
		p.Err = errors.New("it has no leader")
	case reply.IsLearner:
		p.Err = errors.New("it is a learner")
	default:
		p.Err = nil
	}
	return p
}

func (c *Cluster) record(i int, p Probe) Probe {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.answering && !slices.ContainsFunc(c.probes, Probe.inContact) {
		c.contact++
	}
	c.probes = slices.Clone(c.probes)
	c.probes[i] = p
	close(c.probed)
	c.probed = make(chan struct{})
	return p
}
