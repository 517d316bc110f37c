package version_test

import (
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// The model is a cluster with one agreed log, as Raft provides it. Each member
// has a binary, a disk, a position in the log and an agent that takes its
// steps. A system value is one state of the whole model, packed small so that
// millions fit in a map.

// level is a release: 1, 2 or 3.
type level uint8

var releases = []version.Version{{}, version.MustParse("3.4"), version.MustParse("3.5"), version.MustParse("3.6")}

func levelOf(v version.Version) level { return level(slices.Index(releases, v)) }

type binary struct{ oldest, newest level }

var old, middle, recent, narrow = binary{1, 1}, binary{1, 2}, binary{1, 3}, binary{2, 3}

func (b binary) span() version.Range {
	return version.Range{Oldest: releases[b.oldest], Newest: releases[b.newest]}
}

// stage is where a member is between being added and being removed.
type stage uint8

const (
	absent stage = iota
	added
	admitted
	running
	removed
)

// task is a version.Step, packed small.
type task struct {
	action version.Action
	level  level
	index  uint8
}

// The commands that are not an agent's continue the numbering of the actions.
const (
	join version.Action = version.Retract + 1 + iota
	add
	remove
	hold
	finalize
	lower
	cancel
)

var actionNames = []string{
	"wait", "initialize", "announce", "stamp", "promise", "migrate", "report", "retract",
	"join", "add", "remove", "hold", "finalize", "downgrade", "cancel",
}

// proposal is a command that has not been committed. The zero value is none.
type proposal struct {
	task
	member uint8
	binary binary
}

type member struct {
	stage  stage
	binary binary
	// storage is the stamp. data and log are the newest forms in the synced
	// state and in the Raft log.
	storage, data, log level
	// synced and applied are places in system.log. A crash loses any part of
	// what lies between them.
	synced, applied uint8
	announced       bool
	// task is what the agent is doing, and step how far it has come. After
	// proposing, the agent waits until it has applied the position in awaits.
	task         task
	step, awaits uint8
	// cleared is true once a status has told the operator that the member can
	// go back to the older binary.
	cleared bool
}

type stateID uint32

type system struct {
	members [4]member
	// log holds the states from the oldest synced one to the head.
	log  [28]stateID
	head uint8
	// delayed holds proposals that their agent stopped waiting for. Each may be
	// committed at any later time.
	delayed [4]proposal
	// named is the highest index that names a raise or a downgrade.
	named uint8
	// budget is the number of disturbances that may still happen.
	budget uint8
}

func id(i uint8) consensus.ID { return consensus.ID(i + 1) }

type state struct {
	version.State
	cluster level
}

// states interns replicated states, and remembers what the code under test
// answered.
type states struct {
	rules  rules
	all    []state
	byText map[string]stateID
	next   map[transition]stateID
	tasks  map[stepInput]task
}

type transition struct {
	from stateID
	proposal
	at uint8
}

type stepInput struct {
	view      stateID
	member    uint8
	binary    binary
	storage   level
	announced bool
}

func (q stepInput) local() version.Local {
	return version.Local{ID: id(q.member), Range: q.binary.span(), Storage: releases[q.storage], Leader: q.member == 0, Announced: q.announced}
}

func (s *states) intern(v version.State) stateID {
	text := fmt.Sprint(v)
	known, found := s.byText[text]
	if !found {
		known = stateID(len(s.all))
		s.byText[text] = known
		s.all = append(s.all, state{v, levelOf(v.Cluster)})
	}
	return known
}

func (s *states) after(t transition) stateID {
	to, found := s.next[t]
	if !found {
		to = s.intern(s.rules.apply(s.all[t.from].State, t.proposal, consensus.Index(t.at)))
		s.next[t] = to
	}
	return to
}

func (s *states) task(q stepInput) task {
	d, found := s.tasks[q]
	if !found {
		answer := s.rules.task(s.all[q.view].State, q.local())
		d = task{answer.Action, levelOf(answer.Version), uint8(answer.Index)}
		s.tasks[q] = d
	}
	return d
}

// apply is the real state machine. A refusal returns the state unchanged.
func apply(s version.State, p proposal, at consensus.Index) version.State {
	who, v, index := id(p.member), releases[p.level], consensus.Index(p.index)
	switch p.action {
	case version.Initialize:
		s = s.Initialize(at, v)
	case version.Announce:
		s, _ = s.Announce(at, who, p.binary.span())
	case version.Promise:
		s = s.Promise(at, who, version.Raise{Name: index, Target: v})
	case version.Report:
		s = s.Migrated(at, who, index, v)
	case join:
		s, _ = s.Join(at, who, p.binary.span())
	case add:
		s, _ = s.Add(at, who)
	case remove:
		s, _ = s.Remove(at, who)
	case hold:
		s = s.Hold(at)
	case finalize:
		s = s.Finalize(at)
	case lower:
		s, _ = s.Downgrade(at, v)
	case cancel:
		s = s.Cancel(at)
	default:
		panic("not a command: " + actionNames[p.action])
	}
	return s
}
