// Package history keeps apart members that have the same IDs and hold different
// data. Raft trusts any log with the right term and index, and any member to
// remember its votes, so it would merge them without a sign.
//
// # A cluster that is founded again
//
// Each founder gives its data directory a random ID. Members tell each other
// the IDs that they know whenever they connect, store them before any Raft
// traffic, and refuse a member that disagrees on one. Any two quorums share a
// member, so a cluster that is founded again has a founder with a second ID.
//
// # An older copy of a directory
//
// Members also tell each other how far each has come: its latest runs, its term
// and its applied index. They do so when they connect and ten times a second, and
// store what they hear. A member that hears more of itself than its directory holds
// stops for good. So does one that hears more than it held when it began a later run,
// or of a committed entry that its own entries of a later term have replaced.
//
// Progress is learned only from the answer of a member that was dialled, and that
// has by then compared itself with all that this one knows. So a copy that is
// started by mistake leaves no trace on the members that refuse it.
//
// Nothing is replicated, so this works at any cluster version. A release that
// sends none of it is admitted unchecked.
package history

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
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
	Progress  Progress        `json:"progress,omitempty"`
	Applied   Entry           `json:"applied,omitzero"`
	// Returning says that it has run before, and Awaited are the founders that it has
	// never seen start.
	Returning bool           `json:"returning,omitempty"`
	Awaited   []consensus.ID `json:"awaited,omitempty"`
	// Names are those of its cluster's members.
	Names map[consensus.ID]string `json:"names,omitempty"`
	// Copy says that its directory is a copy, whose original may have gone further.
	Copy bool `json:"copy,omitempty"`
}

// Store is the part of [datadir.Dir] that holds the history.
type Store interface {
	LoadHistory() (datadir.History, error)
	SaveHistory(datadir.History) error
	MarkSuperseded(known datadir.History, listedAs consensus.ID) error
	Superseded() error
	LoadProgress() (map[consensus.ID]datadir.Progress, error)
	SaveProgress(map[consensus.ID]datadir.Progress) error
	NoteProgress(map[consensus.ID]datadir.Progress) error
}

// Log is the part of [consensus.Log] that shows how far a member has come.
type Log interface {
	Bounds() consensus.Bounds
	Term(consensus.Index) (consensus.Term, error)
	HardState() consensus.HardState
	Sync() error
}

// Config is what a [Checker] needs.
type Config struct {
	Self     consensus.ID
	Store    Store
	Log      Log
	Position func() consensus.Position
	// Started reports whether the cluster may have seen this member start.
	Started func() bool
	// Awaited returns the founders that this member has never seen start.
	Awaited func() []consensus.ID
	Removed func(consensus.ID) bool
	// Names returns the members' names, with this one's.
	Names func() map[consensus.ID]string
	// Lone reports whether this member founded a cluster of one from its flags, which
	// has not grown. That is what a first member does after losing its data.
	Lone func() bool
	// Empty reports whether this member has yet to receive its first log entry.
	Empty     func() bool
	HasLeader func() bool
	Voters    func() []consensus.ID
	// Copy reports whether this member's directory is a copy, for its [Summary]. OnAdmitted
	// gets the summary of each member that has admitted this one. Both may be nil.
	Copy       func() bool
	OnAdmitted func(consensus.ID, Summary)
	// Stop is told why this member can never serve its cluster.
	Stop   func(error)
	Logger *slog.Logger
}

// Checker compares this member's history with others'. It is safe for
// concurrent use.
type Checker struct {
	cfg   Config
	known atomic.Pointer[datadir.History]
	// returning is set if the member had started before this run.
	returning bool
	// start is this run, without its number.
	start datadir.Run

	// mu orders the changes of known, and guards the fields below.
	mu sync.Mutex
	// refusers are the voters that know this member by another directory.
	refusers map[consensus.ID]bool
	// logged are the members whose conflict has been reported.
	logged map[consensus.ID]bool
	// witnessed are the members that have been reported to run on an older copy of their
	// data.
	witnessed map[consensus.ID]bool
	// heard holds the founders whose directory IDs were received in this run. The value is
	// true if another member requires that ID, so that the founder cannot replace it.
	heard map[consensus.ID]bool
	// progress is replaced, never modified. Its runs are durable, and with unsynced
	// its terms and indexes may not be.
	progress Progress
	unsynced bool
	// running is set once progress holds this run.
	running bool
	gaveUp  bool
}

// New loads the member's history.
func New(cfg Config) (*Checker, error) {
	known, err := cfg.Store.LoadHistory()
	if err != nil {
		return nil, err
	}
	progress, err := cfg.Store.LoadProgress()
	if err != nil {
		return nil, err
	}
	c := &Checker{
		cfg: cfg, returning: cfg.Started(), progress: progress,
		refusers: map[consensus.ID]bool{}, logged: map[consensus.ID]bool{}, heard: map[consensus.ID]bool{},
		witnessed: map[consensus.ID]bool{},
	}
	c.start = datadir.Run{ID: rand.Uint64(), Last: c.last(), Term: cfg.Log.HardState().Term}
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
	c.mu.Lock()
	defer c.mu.Unlock()
	at := c.cfg.Position()
	return Summary{
		Founders: c.Known(), HasLeader: c.cfg.HasLeader(), Progress: c.progress, Applied: Entry{Index: at.Index, Term: at.Term},
		Returning: c.returning, Awaited: c.cfg.Awaited(), Names: c.cfg.Names(),
		Copy: c.cfg.Copy != nil && c.cfg.Copy(),
	}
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

// IsRefusal reports whether an error of [Checker.Admit] is about the members' data.
// The caller is then to be told this member's [Summary].
func IsRefusal(err error) bool {
	return errors.As(err, new(ConflictError)) || errors.As(err, new(RevertedError))
}

// Admit judges a caller. It returns a [ConflictError] for one with another history,
// and a [RevertedError] if that one has seen a later state of this member. Otherwise
// it stores the founders that the caller knows, and the two may exchange Raft traffic.
func (c *Checker) Admit(other consensus.ID, theirs Summary) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err, outdated := c.conflict(other, theirs), c.supersededIn(theirs)
	if err == nil {
		err, outdated = c.reverted(other, theirs), true
	}
	if err == nil {
		return c.admit(other, theirs)
	}
	// A caller may come from a copy of the cluster elsewhere, so a member stops only for
	// the answers to its own calls. But a sole voter may dial nobody, and is a quorum by
	// itself. It must not serve the clients of a cluster that expects other data here.
	if outdated && (c.cfg.Lone() || theirs.HasLeader && slices.Equal(c.cfg.Voters(), []consensus.ID{c.cfg.Self})) {
		c.giveUp(fmt.Errorf("member %s expects other data at this address", other))
	}
	return err
}

// AdmittedBy judges the answer of a member that this one dialled, as [Checker.Admit]
// does, and stores the progress that it knows.
func (c *Checker) AdmittedBy(other consensus.ID, theirs Summary) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.conflict(other, theirs); err != nil {
		return err
	}
	if err := c.reverted(other, theirs); err != nil {
		c.giveUp(err)
		return err
	}
	if err := c.admit(other, theirs); err != nil {
		return err
	}
	if c.cfg.OnAdmitted != nil {
		c.cfg.OnAdmitted(other, theirs)
	}
	return c.learn(theirs.Progress)
}

// CalledByOtherCluster notes a call for the member target of a cluster with another
// ID. A restored or forced cluster has an ID that no flags give, so its first member
// founds another one after losing its data.
func (c *Checker) CalledByOtherCluster(cluster uint64, other, target consensus.ID, theirs Summary) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ranHere := theirs.Progress[target]
	ranHere = ranHere || theirs.Founders[target] != ""
	// The caller may mean this member under another ID, which a restore or a new token gives
	// it. Since the operator may want a new cluster, that counts only if the caller has a
	// leader and expects this member's name. A call for another name has reached an address
	// that was mistyped or used again.
	name := theirs.Names[target]
	meant := target == c.cfg.Self || theirs.HasLeader && name != "" && name == c.cfg.Names()[c.cfg.Self]
	if ranHere && meant && c.cfg.Lone() {
		c.giveUpAs(target, fmt.Errorf("member %s of cluster %x expects its member %s at this address", other, cluster, target))
	}
}

// GiveUp stops this member, and keeps its directory from starting again: the next
// start might not meet the member that knows better.
func (c *Checker) GiveUp(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.giveUp(reason)
}

func (c *Checker) giveUp(reason error) { c.giveUpAs(c.cfg.Self, reason) }

// giveUpAs is [Checker.GiveUp] for a member that the cluster lists under the given ID. The
// caller holds mu.
func (c *Checker) giveUpAs(listed consensus.ID, reason error) {
	if !c.gaveUp {
		c.gaveUp = true
		if err := c.cfg.Store.MarkSuperseded(*c.known.Load(), listed); err != nil {
			c.cfg.Logger.Warn("could not record that the data directory is superseded", "error", err)
		}
	}
	c.cfg.Stop(fmt.Errorf("%w; %w", reason, c.cfg.Store.Superseded()))
}

// admit stores the founders that another member knows. The caller holds mu.
func (c *Checker) admit(other consensus.ID, theirs Summary) error {
	if c.gaveUp {
		return c.cfg.Store.Superseded()
	}
	if err := c.beginRun(); err != nil {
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
	if c.conflict(other, theirs) == nil {
		if err := c.reverted(other, theirs); err != nil {
			c.giveUp(err)
		}
		return
	}
	if !c.supersededIn(theirs) {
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
	founder := c.disputed(other, theirs)
	if founder == 0 {
		return nil
	}
	err := ConflictError{Self: c.cfg.Self, Other: other, Founder: founder}
	if !c.logged[other] {
		c.logged[other] = true
		c.cfg.Logger.Error("refusing a member with another history", "member", other.String(), "error", err)
	}
	return err
}

// disputed returns a founder on which two members disagree, or zero. The caller
// holds mu.
func (c *Checker) disputed(other consensus.ID, theirs Summary) consensus.ID {
	known, related := c.required(other), false
	for _, founder := range slices.Sorted(maps.Keys(known)) {
		id, found := theirs.Founders[founder]
		if found && id != known[founder] {
			return founder
		}
		related = related || found
	}
	// A directory from a release that kept no history has no ID to compare. If it has
	// run, and a member has never seen that, their cluster was founded again without it.
	// One that only lags is admitted once it has caught up from another member.
	switch {
	case related:
	case c.returning && slices.Contains(theirs.Awaited, c.cfg.Self):
		return c.cfg.Self
	case theirs.Returning && slices.Contains(c.cfg.Awaited(), other):
		return other
	}
	return 0
}

// supersededIn reports whether another member knows this one by another directory.
func (c *Checker) supersededIn(theirs Summary) bool {
	own, expected := (*c.known.Load())[c.cfg.Self], theirs.Founders[c.cfg.Self]
	return own != "" && expected != "" && own != expected
}
