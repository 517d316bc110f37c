package datadir

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// Mark names the last offline migration of a cluster, as "round:target". It is
// empty if there was none. Members whose marks differ must not exchange Raft
// traffic, because a migration changes their state outside the log.
type Mark string

// Describe gives the mark in words, for the error that refuses a peer.
func (m Mark) Describe() string {
	round, target, ok := strings.Cut(string(m), ":")
	if !ok {
		return "never migrated offline"
	}
	return fmt.Sprintf("migrated offline to %s (round %s)", target, round)
}

func (m Mark) round() (uint64, error) {
	if m == "" {
		return 0, nil
	}
	text, _, ok := strings.Cut(string(m), ":")
	round, err := strconv.ParseUint(text, 10, 64)
	if !ok || err != nil {
		return 0, fmt.Errorf("malformed migration mark %q", m)
	}
	return round, nil
}

// Migrating returns the target of an unfinished offline migration.
func (d *Dir) Migrating() (target version.Version, unfinished bool) {
	target = d.current().Migrating
	return target, !target.IsZero()
}

// BeginMigration durably bars servers from the directory until
// FinishMigration.
func (d *Dir) BeginMigration(target version.Version) error {
	return d.update(func(r *record) error {
		r.Migrating = target
		if r.Storage.Less(target) {
			r.Storage = target
		}
		return nil
	})
}

// NextRound returns the round of a migration of this directory, given the term of
// the last entry in its log, applied or not.
//
// A new round begins only if the cluster has elected a leader since the last
// mark. So members that reach one target by different steps, or that repeat
// the command, get equal marks.
func (d *Dir) NextRound(last consensus.Term) (uint64, error) { return d.current().nextRound(last) }

func (r record) nextRound(last consensus.Term) (uint64, error) {
	round, err := r.Mark.round()
	if round == 0 || last > r.MarkedTerm {
		round++
	}
	return round, err
}

// FinishMigration sets the storage version to the migration's target, marks
// the directory with [Dir.NextRound] and admits servers again, all at once.
func (d *Dir) FinishMigration(last consensus.Term) error {
	return d.update(func(r *record) error {
		if r.Migrating.IsZero() {
			return fmt.Errorf("no migration of %s has begun", d.top)
		}
		round, err := r.nextRound(last)
		if err != nil {
			return err
		}
		r.Mark = Mark(fmt.Sprintf("%d:%s", round, r.Migrating))
		r.MarkedTerm = max(r.MarkedTerm, last)
		r.Storage, r.Migrating = r.Migrating, version.Version{}
		return nil
	})
}
