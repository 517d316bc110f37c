package inplace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

var errGivenUp = errors.New("its copy of etcd is being made anew; see `rungctl status`")

// Dir is the node's data directory. Its methods that change something are durable.
type Dir interface {
	Bar() error
	Unbar() error
	Barred() (bool, error)
	Record() ([]byte, error)
	SaveRecord([]byte) error
	HasCopy() bool
	DiscardCopy() error
	// Free returns the bytes that are available, or -1 if that is unknown.
	Free() int64
}

// Calls are those of the node's clients. Each method returns once the other side has none open.
type Calls interface {
	ToRung(context.Context) error
	ToEtcd(context.Context) error
}

// Config is what a [Node] needs. Every field is required.
type Config struct {
	Dir   Dir
	Etcd  Etcd
	Calls Calls
	// Peers reaches the other nodes' peer URLs. It must keep no connection, since one may be etcd's by then.
	Peers *http.Client
	// SetAside stops etcd, and makes the directory an ordinary one of Rung's.
	SetAside func() error
	// Timeout bounds a request to etcd.
	Timeout time.Duration
	Logger  *slog.Logger
}

// Node is one machine on which etcd is replaced. It implements mover.Node.
type Node struct {
	cfg Config

	// changing is held across each change on disk, with the switch of calls that goes with it.
	changing sync.Mutex
	// mu guards the rest. record, barred and finished change only while both are held.
	mu               sync.Mutex
	record           record
	barred, finished bool
	self             consensus.ID
	// etcd is the latest list that this node's etcd has given.
	etcd cluster
	// problem is what keeps the node from making a copy.
	problem error
	// silence is why its etcd has not given that list.
	silence error
}

// Open reads what the node has recorded.
func Open(cfg Config) (_ *Node, err error) {
	n := &Node{cfg: cfg, record: newRecord()}
	if n.barred, err = cfg.Dir.Barred(); err != nil {
		return nil, err
	}
	saved, err := cfg.Dir.Record()
	if err != nil {
		return nil, err
	}
	if saved != nil {
		if err := json.Unmarshal(saved, &n.record); err != nil {
			return nil, fmt.Errorf("the record of the replacement is damaged (%w); %s", err, startAfresh)
		}
	}
	switch copied := n.record.Founding != nil && cfg.Dir.HasCopy(); {
	case n.barred && !cfg.Dir.HasCopy():
		return nil, errors.New("this node had cut over to Rung, and Rung's data is missing from its directory. " + lostCopy)
	case n.barred && !copied:
		// The record is lost. The new nonce makes every node give up its copy once etcd decides.
		n.record.Founding, n.record.Ahead = new(Founding), true
		return n, n.save(n.record)
	case !copied:
		return n, n.save(newRecord())
	}
	return n, nil
}

const (
	startAfresh = "to discard Rung's copy, stop this node and delete the folder etcd-child in its data directory"
	lostCopy    = "If Rung works on other nodes, run `rungctl move finalize` there and replace this member, or `rungctl move back --force` and delete any file proxy here. " +
		"If not, delete that file on every node, start etcd's binary, and run `rungctl move abandon`"
)

func (n *Node) save(r record) error {
	text, _ := json.Marshal(r) // nothing in it can fail to encode
	if err := n.cfg.Dir.SaveRecord(text); err != nil {
		return err
	}
	n.set(func() { n.record = r })
	return nil
}

func (n *Node) set(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *Node) current() record {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.record
}

func (n *Node) report() report {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := report{
		Etcd: n.etcd.ID, Member: n.self, Nonce: n.record.Nonce, Founded: n.record.Founding.Token(),
		Barred: n.barred, Finished: n.finished, EtcdVersion: n.cfg.Etcd.Version(),
	}
	if down := n.cfg.Etcd.Problem(); down != nil && !n.finished {
		r.Problem = down.Error()
	} else if problem := cmp.Or(n.silence, n.problem); problem != nil && !n.finished {
		r.Problem = problem.Error()
	}
	return r
}

// Identify tells the node its member ID, if that is known before etcd answers.
func (n *Node) Identify(self consensus.ID) { n.set(func() { n.self = self }) }

// Self returns the member ID that the node has in etcd, and keeps in Rung.
func (n *Node) Self() consensus.ID { return n.report().Member }

// cluster returns etcd's members, or the last that were known if it does not answer.
func (n *Node) cluster(ctx context.Context) cluster {
	listed, err := listMembers(ctx, n.cfg.Etcd.DialPeer)
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil {
		n.etcd, n.silence = listed, nil
	} else if ctx.Err() == nil {
		n.silence = fmt.Errorf("etcd does not answer (%w); if that lasts, restart Rung on this node", err)
	}
	return n.etcd
}

// Members returns those that were last known, with their IDs and peer URLs alone.
func (n *Node) Members() *membership.State {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := new(membership.State)
	for _, m := range n.etcd.Members {
		s.Members = append(s.Members, membership.Member{ID: m.ID, PeerURLs: m.PeerURLs})
	}
	return s
}

// Passes reports whether calls go to etcd.
func (n *Node) Passes() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.barred && !n.finished
}

// Founded reports whether the node has a copy, which may not be running yet.
func (n *Node) Founded() bool { return n.current().Founding != nil }

// Finished reports whether etcd's files have been set aside.
func (n *Node) Finished() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.finished
}

// Resume gives the calls to a copy that has just started, if the node had stopped passing them.
func (n *Node) Resume(ctx context.Context) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.Passes() {
		return nil
	}
	return n.cfg.Calls.ToRung(ctx)
}

// StopPassing implements mover.Node.
func (n *Node) StopPassing(ctx context.Context) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if err := n.bar(); err != nil {
		return err
	}
	return n.cfg.Calls.ToRung(ctx)
}

func (n *Node) bar() error {
	r := n.current()
	switch {
	case !n.Passes():
		return nil
	case r.Founding == nil:
		return errGivenUp
	}
	r.Ahead = true
	if err := n.save(r); err != nil {
		return err
	}
	if err := n.cfg.Dir.Bar(); err != nil {
		return errors.Join(err, n.cfg.Dir.Unbar())
	}
	n.set(func() { n.barred = true })
	n.cfg.Logger.Info("Rung serves this node's clients, and etcd's binary does not start here until `rungctl move back`")
	return nil
}

// Pass implements mover.Node.
func (n *Node) Pass(ctx context.Context, complete bool) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if err := n.unbar(ctx); err != nil {
		return err
	}
	if r := n.current(); r.Ahead && complete {
		r.Ahead = false
		return n.save(r)
	}
	return nil
}

// unbar needs changing held.
func (n *Node) unbar(ctx context.Context) error {
	if !n.barred {
		return nil
	}
	_ = n.cfg.Calls.ToEtcd(ctx) // a call that is still open on Rung's side ends there, as on a member that follows
	if err := n.cfg.Dir.Unbar(); err != nil {
		return err
	}
	n.set(func() { n.barred = false })
	n.cfg.Logger.Info("calls pass through to etcd, and this node can be swapped back to etcd's binary")
	return nil
}

// CheckMembers implements mover.Node.
func (n *Node) CheckMembers(ctx context.Context) error {
	etcd, err := listMembers(ctx, n.cfg.Etcd.DialPeer)
	if f := n.current().Founding; err == nil && (f == nil || f.changedIn(etcd)) {
		return errors.New("etcd's members have changed, so its copy has to be made anew; see `rungctl status`")
	}
	return err
}

// Finish implements mover.Node.
func (n *Node) Finish(ctx context.Context) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.Finished() {
		return nil
	}
	if err := n.bar(); err != nil {
		return err
	}
	_ = n.cfg.Calls.ToRung(ctx) // a call that is still open on etcd ends with it
	if err := n.cfg.SetAside(); err != nil {
		return err
	}
	n.set(func() { n.barred, n.finished = false, true })
	return nil
}
