package raftlog

import (
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// maxKeptBuffer bounds the encoding buffer that is kept between groups.
const maxKeptBuffer = 2 << 20

// Sync implements [consensus.Log]. Callers that wait together share one group.
func (l *Log) Sync() error {
	l.mu.RLock()
	goal := l.made
	l.mu.RUnlock()
	if done, err := l.reached(goal); done {
		return err
	}
	l.disk.Lock()
	defer l.disk.Unlock()
	if done, err := l.reached(goal); done {
		return err
	}
	_, err := l.writeGroup()
	return err
}

// reached reports whether the first goal writes are durable or never will be.
func (l *Log) reached(goal uint64) (bool, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.synced >= goal || l.refusal != nil, l.refusal
}

// Compact implements [consensus.Log].
func (l *Log) Compact(through consensus.Index) error {
	return l.cut(func() (bool, error) {
		if through <= l.base {
			return false, nil
		}
		if err := l.check(through, l.base, l.last); err != nil {
			return false, fmt.Errorf("compact: %w", err)
		}
		l.dropThrough(through, l.terms.at(through))
		l.stored = max(l.stored, through)
		return true, nil
	})
}

// Reset implements [consensus.Log].
func (l *Log) Reset(index consensus.Index, term consensus.Term) error {
	return l.cut(func() (bool, error) {
		if index+1 == 0 {
			return false, fmt.Errorf("reset: no index follows %d", index)
		}
		l.state = state{hard: l.hard, base: index, last: index, baseTerm: term}
		l.stored = index
		l.rewrites++
		return true, nil
	})
}

// cut runs move, which may move the base, while no group is in flight. Then it
// makes the result durable and deletes the segments that this frees.
func (l *Log) cut(move func() (moved bool, err error)) error {
	l.disk.Lock()
	l.mu.Lock()
	moved, err := false, l.refusal
	if err == nil {
		moved, err = move()
	}
	if moved {
		l.taken = l.stored
		l.made++
	}
	l.mu.Unlock()

	var floor sequence
	if moved {
		floor, err = l.writeGroup()
	}
	l.disk.Unlock()
	if !moved || err != nil {
		return err
	}
	// Deleting is slow, so syncs go on meanwhile.
	if err := removeSegments(l.files, l.dir, floor); err != nil {
		return fmt.Errorf("cut the Raft log: %w", err)
	}
	return nil
}

// writeGroup makes every write so far durable, and returns the oldest segment
// that is then needed after a crash. The caller holds l.disk.
func (l *Log) writeGroup() (sequence, error) {
	l.mu.Lock()
	g := group{
		hard: l.hard, base: l.base, baseTerm: l.baseTerm, from: l.stored + 1,
		records: append(l.scratch, l.tail.after(l.stored)...),
	}
	made, floor := l.made, l.active.sequence
	if held := l.extents.list; len(held) > 0 {
		floor = held[0].segment
	}
	l.taken, l.waiting = l.last, 0
	l.mu.Unlock()

	at, err := l.store(&g)
	clear(g.records)
	l.scratch = g.records[:0]

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		// What a failed write or sync left on disk is unknown, so no other may
		// follow it.
		l.refusal = fmt.Errorf("write the Raft log: %w", explain(l.dir, err))
		return 0, l.refusal
	}
	// A truncation during the write may have lowered taken, so that none of the group's
	// records counts.
	if l.taken >= g.from {
		l.extents.add(extent{at, g.from, l.taken})
	}
	l.stored, l.synced = l.taken, made
	l.tail.shrink(l.opts.tailSize, l.stored)
	return floor, nil
}

func (l *Log) store(g *group) (span, error) {
	began := time.Now()
	if full := l.active; full.end >= l.opts.segmentSize {
		next, err := l.createSegment(full.sequence+1, full.end)
		if err != nil {
			return span{}, err
		}
		l.active = next
		if err := full.seal(); err != nil {
			return span{}, err
		}
	}
	s, start := l.active, l.active.end
	encoded := g.encode(l.buffer, s.salt, start)
	if cap(encoded) <= maxKeptBuffer {
		l.buffer = encoded
	}
	if err := s.write(encoded); err != nil {
		return span{}, err
	}
	l.syncedFile.note(s.syncedEnd())
	if l.opts.OnSync != nil {
		l.opts.OnSync(len(encoded), time.Since(began))
	}
	return span{s.sequence, s.salt, start, s.end}, nil
}

// Close makes every earlier write durable and releases the files. Closing again
// does nothing.
func (l *Log) Close() error {
	l.disk.Lock()
	defer l.disk.Unlock()
	if l.active == nil {
		return nil
	}
	l.mu.Lock()
	dirty, err := l.made > l.synced, l.refusal
	l.refusal = ErrClosed
	l.mu.Unlock()

	if err == nil && dirty {
		_, err = l.writeGroup()
	}
	if err == nil {
		// An empty group proves to Open that the one before was not torn.
		_, err = l.writeGroup()
	}
	err = errors.Join(err, l.active.file.Close())
	l.syncedFile.close()
	l.unwatch()
	l.active = nil
	return err
}
