package hashiraft

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// placeholder marks an entry of which only the index and the term are known.
// The library reads whole entries to learn a term, also that of the log's base.
var placeholder = []byte("placeholder")

func isPlaceholder(entry *raft.Log) bool { return len(entry.Extensions) > 0 }

// logStore is the library's view of the host's log. Its writes are durable
// only after flush.
type logStore struct {
	n *node
	// durable is written under mu, and read without it.
	durable atomic.Uint64

	mu sync.Mutex
	// syncing is set during a sync, and idle is signalled after it.
	syncing bool
	idle    sync.Cond
}

// newLogStore returns a view of a log that has just been synced.
func newLogStore(n *node) *logStore {
	s := &logStore{n: n}
	s.idle.L = &s.mu
	s.durable.Store(uint64(n.cfg.Log.Bounds().Last))
	return s
}

func (s *logStore) durableIndex() consensus.Index { return consensus.Index(s.durable.Load()) }

// flush returns once the log is durable through an index that has been stored.
// Concurrent callers share a sync.
func (s *logStore) flush(through consensus.Index) error {
	if s.durableIndex() >= through {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.syncing && s.durableIndex() < through {
		s.idle.Wait()
	}
	if s.durableIndex() >= through {
		return nil
	}
	if s.n.ctx.Err() != nil { // After a failed sync, a later one proves nothing.
		return consensus.ErrStopped
	}
	s.syncing = true
	last := s.n.cfg.Log.Bounds().Last
	s.mu.Unlock()
	err := s.n.cfg.Log.Sync()
	if err != nil {
		err = s.n.fail(fmt.Errorf("sync the log: %w", err))
	}
	s.mu.Lock()
	if err == nil {
		s.durable.Store(uint64(last))
	}
	s.syncing = false
	s.idle.Broadcast()
	return err
}

// runSyncer syncs a leader's entries while they are being replicated.
func (n *node) runSyncer() {
	for {
		select {
		case <-n.wakeSyncer:
			_ = n.engine.Load().log.flush(n.cfg.Log.Bounds().Last) // A failure halts the node.
		case <-n.ctx.Done():
			return
		}
	}
}

func (s *logStore) FirstIndex() (uint64, error) {
	// The library's metrics goroutine outlives Shutdown. It calls this first, so
	// an error keeps it away from a closed log.
	if s.n.ctx.Err() != nil {
		return 0, consensus.ErrStopped
	}
	return uint64(s.n.cfg.Log.Bounds().Base) + 1, nil
}

func (s *logStore) LastIndex() (uint64, error) { return uint64(s.n.cfg.Log.Bounds().Last), nil }

func (s *logStore) GetLog(index uint64, entry *raft.Log) error {
	i := consensus.Index(index)
	records, err := s.n.cfg.Log.Records(i, i+1, 0)
	switch {
	case err == nil:
		*entry = raft.Log{Index: index, Term: uint64(records[0].Term), Type: raft.LogType(records[0].Kind), Data: records[0].Data}
		if !isKnownType(entry.Type) {
			err = fmt.Errorf("unknown kind %d", entry.Type)
			break
		}
		return nil
	case errors.Is(err, consensus.ErrCompacted), errors.Is(err, consensus.ErrUnavailable):
		term, err := s.n.cfg.Log.Term(i)
		if err != nil || i > s.n.cfg.Log.Bounds().Base {
			if s.n.ctx.Err() == nil {
				return raft.ErrLogNotFound // The library compares by identity.
			}
			// The node may have halted between a truncation and the append after it. The
			// library then counts on the dropped entries, and panics if it commits one.
		}
		*entry = raft.Log{Index: index, Term: uint64(term), Type: raft.LogNoop, Extensions: placeholder}
		return nil
	}
	// The library would panic on an error. A halted node applies and sends
	// nothing, so it may be given anything.
	_ = s.n.fail(fmt.Errorf("read entry %d: %w", index, err))
	*entry = raft.Log{Index: index, Type: raft.LogNoop, Extensions: placeholder}
	return nil
}

func isKnownType(t raft.LogType) bool {
	return t == raft.LogCommand || t == raft.LogNoop || t == raft.LogConfiguration
}

func (s *logStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *logStore) StoreLogs(entries []*raft.Log) error {
	if s.n.ctx.Err() != nil {
		return consensus.ErrStopped
	}
	records := make([]consensus.Record, len(entries))
	for i, e := range entries {
		records[i] = consensus.Record{Index: consensus.Index(e.Index), Term: consensus.Term(e.Term), Kind: consensus.Kind(e.Type), Data: e.Data}
	}
	if err := s.n.cfg.Log.Append(records); err != nil {
		return s.n.fail(fmt.Errorf("append to the log: %w", err))
	}
	if s.n.leads() {
		await.Wake(s.n.wakeSyncer)
	}
	return nil
}

// DeleteRange drops a suffix. The library drops a prefix only after a snapshot
// of its own.
func (s *logStore) DeleteRange(from, _ uint64) error {
	if s.n.ctx.Err() != nil {
		return consensus.ErrStopped
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.syncing { // The sync would mark the entries that replace these as durable.
		s.idle.Wait()
	}
	s.durable.Store(min(s.durable.Load(), from-1))
	if err := s.n.cfg.Log.Truncate(consensus.Index(from - 1)); err != nil {
		return s.n.fail(fmt.Errorf("truncate the log: %w", err))
	}
	return nil
}
