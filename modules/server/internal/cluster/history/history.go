// Package history keeps apart members that have the same cluster ID and hold
// different data. Raft trusts any log with the right term and index, so it
// would merge them without a sign.
//
// Each founder gives its data directory a random ID. Members tell each other
// the IDs that they know whenever they connect, store them before any Raft
// traffic, and refuse a member that disagrees on one. Any two quorums share a
// member, so a cluster that is founded again has a founder with a second ID.
//
// Nothing is replicated, so this works at any cluster version. A release that
// sends no IDs is admitted unchecked.
package history

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

// Summary is what a member says of its history when it connects.
type Summary struct {
	Founders  datadir.History `json:"founders,omitempty"`
	HasLeader bool            `json:"has_leader,omitempty"`
}

// Store is the part of [datadir.Dir] that holds the history.
type Store interface {
	LoadHistory() (datadir.History, error)
	SaveHistory(datadir.History) error
	MarkSuperseded(datadir.History) error
	Superseded() error
}

// Config is what a [Checker] needs. Every field is required.
type Config struct {
	Self  consensus.ID
	Store Store
	// Empty reports whether this member has yet to receive its first log entry.
	Empty     func() bool
	HasLeader func() bool
	Voters    func() []consensus.ID
	// Stop is told why this member can never serve its cluster.
	Stop   func(error)
	Logger *slog.Logger
}

// Checker compares this member's history with others'. It is safe for
// concurrent use.
type Checker struct {
	cfg   Config
	known atomic.Pointer[datadir.History]

	// mu orders the changes of known, and guards the fields below.
	mu sync.Mutex
	// refusers are the voters that know this member by another directory.
	refusers map[consensus.ID]bool
	// logged are the members whose conflict has been reported.
	logged map[consensus.ID]bool
	// heard holds the founders whose IDs were received in this run. It is true for
	// those that another member holds to theirs.
	heard map[consensus.ID]bool
}

// New loads the member's history.
func New(cfg Config) (*Checker, error) {
	known, err := cfg.Store.LoadHistory()
	if err != nil {
		return nil, err
	}
	c := &Checker{cfg: cfg, refusers: map[consensus.ID]bool{}, logged: map[consensus.ID]bool{}, heard: map[consensus.ID]bool{}}
	c.known.Store(&known)
	return c, nil
}

// Known returns the directory IDs that this member passes on. Before its
// first entry that is only its own: no data depends on the others yet, so a
// founder may still start afresh.
func (c *Checker) Known() datadir.History {
	known := *c.known.Load()
	if c.cfg.Empty() {
		return datadir.History{c.cfg.Self: known[c.cfg.Self]}
	}
	return known
}

// Summary returns what to tell another member.
func (c *Checker) Summary() Summary {
	return Summary{Founders: c.Known(), HasLeader: c.cfg.HasLeader()}
}

// ConflictError says that two members hold different histories.
type ConflictError struct {
	// Founder is the member that the other two know by different directories.
	Self, Other, Founder consensus.ID
}

func (e ConflictError) Error() string {
	return fmt.Sprintf("members %s and %s hold different histories of the cluster: they know member %s by different data directories, "+
		"so it has lost its data, or the cluster was founded twice. To give up a member's history: `etcdctl member remove`, delete its "+
		"data directory, `etcdctl member add`, and start it with --initial-cluster-state=existing. To keep only one member's history: "+
		"stop all members, and start that one with --force-new-cluster",
		min(e.Self, e.Other), max(e.Self, e.Other), e.Founder)
}

// Admit returns a [ConflictError] for a member with another history. Otherwise it
// stores what that member knows, and the two may exchange Raft traffic.
func (c *Checker) Admit(other consensus.ID, theirs Summary) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.conflict(other, theirs); err != nil {
		// A sole voter dials nobody, and is a quorum by itself. If a working cluster
		// expects other data here, this member must not serve that cluster's clients,
		// not even between a restart and the next call.
		if theirs.HasLeader && c.supersededIn(theirs) && slices.Equal(c.cfg.Voters(), []consensus.ID{c.cfg.Self}) {
			if err := c.cfg.Store.MarkSuperseded(*c.known.Load()); err != nil {
				c.cfg.Logger.Warn("could not record that the data directory is superseded", "error", err)
			}
			c.cfg.Stop(c.cfg.Store.Superseded())
		}
		return err
	}
	delete(c.refusers, other)
	delete(c.logged, other)
	for founder := range theirs.Founders {
		c.heard[founder] = c.heard[founder] || founder != other
	}

	merged := maps.Clone(*c.known.Load())
	maps.Copy(merged, theirs.Founders)
	if maps.Equal(merged, *c.known.Load()) {
		return nil
	}
	if err := c.cfg.Store.SaveHistory(merged); err != nil {
		return err
	}
	c.known.Store(&merged)
	return nil
}

// RefusedBy notes the answer of a member that this one dialled. This member
// stops once the voters that know it by another directory leave it no quorum.
// A caller does not count, as it may come from a copy of the cluster elsewhere.
func (c *Checker) RefusedBy(other consensus.ID, theirs Summary) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conflict(other, theirs) == nil || !c.supersededIn(theirs) {
		return
	}
	c.refusers[other] = true
	voters := c.cfg.Voters()
	remaining := slices.DeleteFunc(slices.Clone(voters), func(id consensus.ID) bool { return c.refusers[id] })
	if len(remaining) <= len(voters)/2 {
		c.cfg.Stop(c.cfg.Store.Superseded())
	}
}

// required returns the directory IDs with which a member must agree. The caller
// holds mu.
//
// A connection is checked only once, so even before its first entry this member
// must not admit two that disagree. A founder may replace its own ID, as its former
// connections have ended, unless another member holds it to that ID.
func (c *Checker) required(of consensus.ID) datadir.History {
	known := *c.known.Load()
	if !c.cfg.Empty() {
		return known
	}
	required := datadir.History{c.cfg.Self: known[c.cfg.Self]}
	for founder, held := range c.heard {
		if id, stored := known[founder]; stored && (held || founder != of) {
			required[founder] = id
		}
	}
	return required
}

// conflict logs a member's conflict once. The caller holds mu.
func (c *Checker) conflict(other consensus.ID, theirs Summary) error {
	known := c.required(other)
	for _, founder := range slices.Sorted(maps.Keys(known)) {
		if id, found := theirs.Founders[founder]; found && id != known[founder] {
			err := ConflictError{Self: c.cfg.Self, Other: other, Founder: founder}
			if !c.logged[other] {
				c.logged[other] = true
				c.cfg.Logger.Error("refusing a member with another history", "member", other.String(), "error", err)
			}
			return err
		}
	}
	return nil
}

// supersededIn reports whether another member knows this one by another directory.
func (c *Checker) supersededIn(theirs Summary) bool {
	own, expected := (*c.known.Load())[c.cfg.Self], theirs.Founders[c.cfg.Self]
	return own != "" && expected != "" && own != expected
}
