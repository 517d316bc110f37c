package lease

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// leaseBytes is what one lease counts towards the quota.
const leaseBytes = 64

// ErrOtherTerm refuses a decision of a leader that has since been replaced.
var ErrOtherTerm = rpctypes.ErrGRPCLeaderChanged

var errEmptyCommand = status.Error(codes.InvalidArgument, "rung: the lease command is empty")

// Lease is the replicated part of one lease.
type Lease struct {
	// TTL is the granted time in seconds.
	TTL int64
	// Serial tells a lease from an earlier one with the same ID, and changes
	// when a renewal clears a checkpoint.
	Serial uint64
	// MillisLeft is the time left at the last checkpoint, or zero without one.
	MillisLeft int64
}

// Observer follows the table, which is how the leader keeps a timer for each
// lease. Its methods run under the table's lock, and no command's result may
// depend on them.
type Observer interface {
	// Loaded says that the whole table was replaced.
	Loaded()
	// Started says that a lease was granted, or was given a new serial.
	Started(id int64, lease Lease)
	// Ended says that a lease was revoked or has expired.
	Ended(id int64)
}

// Table is the replicated set of leases. Its readers may run beside Load, Apply
// and DropCheckpoints, which the caller runs one at a time.
type Table struct {
	// mu is never held while the backend or the key-value store is called.
	mu     sync.Mutex
	leases map[int64]Lease
	// size is the length of leases, for readers that take no lock.
	size atomic.Int64
	sum  atomic.Uint64 // see [Table.Sum]
	// observer may be nil.
	observer Observer

	counts counts
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{counts: counts{ttls: newTTLHistogram()}, leases: map[int64]Lease{}}
}

// Load replaces the table with the stored leases.
func (t *Table) Load(r backend.Reader) error {
	leases := map[int64]Lease{}
	err := scanRows(r, func(row *recordpb.Lease) error {
		leases[row.Id] = Lease{TTL: row.Ttl, Serial: row.Serial, MillisLeft: row.TimeLeft}
		return nil
	})
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leases = leases
	t.sum.Store(sumAll(leases))
	t.size.Store(int64(len(leases)))
	if t.observer != nil {
		t.observer.Loaded()
	}
	return nil
}

// Observe names the table's one observer.
func (t *Table) Observe(o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.observer = o
}

// Read calls read with every lease. The table does not change, and its observer
// is not called, until read returns.
func (t *Table) Read(read func(leases iter.Seq2[int64, Lease])) {
	t.mu.Lock()
	defer t.mu.Unlock()
	read(maps.All(t.leases))
}

// Exists reports whether a lease is granted and not yet revoked or expired.
func (t *Table) Exists(id int64) bool {
	_, found := t.lookup(id)
	return found
}

// Len returns the number of leases.
func (t *Table) Len() int { return int(t.size.Load()) }

// LogicalBytes returns the size that counts towards the quota.
func (t *Table) LogicalBytes() int64 { return t.size.Load() * leaseBytes }

// Apply runs a command of an entry with the given term. It calls deleteKeys once
// for each lease that ends, which must delete its keys in one revision. Grants
// and revocations return etcd's response without a header; the rest return nil.
func (t *Table) Apply(b backend.Batch, cmd *recordpb.LeaseCommand, term consensus.Term, deleteKeys func(id int64) error) (proto.Message, error) {
	switch op := cmd.GetOp().(type) {
	case *recordpb.LeaseCommand_Grant:
		return t.grant(b, op.Grant)
	case *recordpb.LeaseCommand_Revoke:
		if !t.Exists(op.Revoke.GetId()) {
			return nil, rpctypes.ErrGRPCLeaseNotFound
		}
		return &etcdserverpb.LeaseRevokeResponse{}, t.remove(b, op.Revoke.GetId(), deleteKeys)
	case *recordpb.LeaseCommand_Expiry:
		return nil, t.expire(b, op.Expiry, term, deleteKeys)
	case *recordpb.LeaseCommand_Restart:
		return nil, t.restart(b, op.Restart.GetIds())
	case *recordpb.LeaseCommand_Checkpoint:
		return nil, t.checkpoint(b, op.Checkpoint, term)
	default:
		return nil, errEmptyCommand
	}
}

// DropCheckpoints forgets the time left of every lease. The state machine calls
// it in the batch of the entry that turns checkpoints off. It rewrites the rows
// at once: renewals stop being ordered against them, so none may survive to be
// believed again after a cancelled downgrade.
func (t *Table) DropCheckpoints(b backend.Batch) error {
	t.mu.Lock()
	checkpointed := map[int64]Lease{}
	for id, lease := range t.leases {
		if lease.MillisLeft != 0 {
			checkpointed[id] = lease
		}
	}
	t.mu.Unlock()

	for _, id := range slices.Sorted(maps.Keys(checkpointed)) {
		lease := checkpointed[id]
		lease.MillisLeft = 0
		if err := t.store(b, id, lease); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) grant(b backend.Batch, grant *recordpb.LeaseGrant) (proto.Message, error) {
	id, ttl := grant.GetId(), grant.GetTtl()
	switch {
	case id == 0:
		return nil, rpctypes.ErrGRPCLeaseNotFound
	case ttl > MaxTTL:
		return nil, rpctypes.ErrGRPCLeaseTTLTooLarge
	case t.Exists(id):
		return nil, rpctypes.ErrGRPCLeaseExist
	}
	t.counts.granted.Add(1)
	t.counts.ttls.Observe(float64(ttl))
	return &etcdserverpb.LeaseGrantResponse{ID: id, TTL: ttl}, t.store(b, id, Lease{TTL: ttl, Serial: grant.GetSerial()})
}

func (t *Table) expire(b backend.Batch, expiry *recordpb.LeaseExpiry, term consensus.Term, deleteKeys func(int64) error) error {
	if consensus.Term(expiry.GetTerm()) != term {
		return ErrOtherTerm
	}
	for _, expired := range expiry.GetLeases() {
		if lease, found := t.lookup(expired.Id); !found || lease.Serial != expired.Serial {
			continue
		}
		if err := t.remove(b, expired.Id, deleteKeys); err != nil {
			return err
		}
		t.counts.expired.Add(1)
	}
	return nil
}

func (t *Table) restart(b backend.Batch, ids []int64) error {
	for _, id := range ids {
		lease, found := t.lookup(id)
		if !found {
			continue
		}
		if err := t.store(b, id, Lease{TTL: lease.TTL, Serial: lease.Serial + 1}); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) checkpoint(b backend.Batch, checkpoint *recordpb.LeaseCheckpoint, term consensus.Term) error {
	if consensus.Term(checkpoint.GetTerm()) != term {
		return ErrOtherTerm
	}
	for _, point := range checkpoint.GetLeases() {
		lease, found := t.lookup(point.Id)
		if !found || lease.Serial != point.Serial {
			continue
		}
		lease.MillisLeft = point.TimeLeft
		if err := t.store(b, point.Id, lease); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) lookup(id int64) (Lease, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lease, found := t.leases[id]
	return lease, found
}

// store writes a lease, in the batch and in memory.
func (t *Table) store(b backend.Batch, id int64, lease Lease) error {
	row := &recordpb.Lease{Id: id, Ttl: lease.TTL, Serial: lease.Serial, TimeLeft: lease.MillisLeft}
	if err := putRow(b, row); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	old, existed := t.leases[id]
	t.leases[id] = lease
	t.sum.Add(lease.sum(id) - old.sum(id))
	t.size.Store(int64(len(t.leases)))
	if t.observer != nil && (!existed || old.Serial != lease.Serial) {
		t.observer.Started(id, lease)
	}
	return nil
}

func (t *Table) remove(b backend.Batch, id int64, deleteKeys func(int64) error) error {
	if err := errors.Join(deleteKeys(id), b.Delete(tables.Leases, rowKey(id))); err != nil {
		return err
	}
	t.counts.revoked.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sum.Add(-t.leases[id].sum(id))
	delete(t.leases, id)
	t.size.Store(int64(len(t.leases)))
	if t.observer != nil {
		t.observer.Ended(id)
	}
	return nil
}
