package lease

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/layout"
)

// errOtherTerm refuses a decision of a leader that has since been replaced.
var errOtherTerm = rpctypes.ErrGRPCLeaderChanged

var errEmptyCommand = status.Error(codes.InvalidArgument, "rung: the lease command is empty")

// terms is the replicated part of one lease.
type terms struct {
	ttl    int64
	serial uint64
	// timeLeft is zero without a checkpoint.
	timeLeft time.Duration
}

func (l terms) full() time.Duration { return time.Duration(l.ttl) * time.Second }

// Table is the replicated set of leases. Its readers may run beside Load, Apply
// and DropCheckpoints, which the caller runs one at a time.
type Table struct {
	// mu is never held while the backend or the key-value store is called.
	mu     sync.Mutex
	leases map[int64]terms
	// timers is nil unless this member leads. It follows every change to
	// leases, and no command's result depends on it.
	timers *timers

	counts counts
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{leases: map[int64]terms{}}
}

// Load replaces the table with the stored leases.
func (t *Table) Load(r backend.Reader) error {
	leases := map[int64]terms{}
	err := scanRows(r, func(row *recordpb.Lease) error {
		leases[row.Id] = terms{ttl: row.Ttl, serial: row.Serial, timeLeft: time.Duration(row.TimeLeft) * time.Millisecond}
		return nil
	})
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leases, t.timers = leases, nil
	return nil
}

// Exists reports whether a lease is granted and not yet revoked or expired.
func (t *Table) Exists(id int64) bool {
	_, found := t.lookup(id)
	return found
}

// Len returns the number of leases.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.leases)
}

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
	checkpointed := map[int64]terms{}
	for id, lease := range t.leases {
		if lease.timeLeft != 0 {
			checkpointed[id] = lease
		}
	}
	t.mu.Unlock()

	for _, id := range slices.Sorted(maps.Keys(checkpointed)) {
		lease := checkpointed[id]
		lease.timeLeft = 0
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
	return &etcdserverpb.LeaseGrantResponse{ID: id, TTL: ttl}, t.store(b, id, terms{ttl: ttl, serial: grant.GetSerial()})
}

func (t *Table) expire(b backend.Batch, expiry *recordpb.LeaseExpiry, term consensus.Term, deleteKeys func(int64) error) error {
	if consensus.Term(expiry.GetTerm()) != term {
		return errOtherTerm
	}
	for _, expired := range expiry.GetLeases() {
		if lease, found := t.lookup(expired.Id); !found || lease.serial != expired.Serial {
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
		if err := t.store(b, id, terms{ttl: lease.ttl, serial: lease.serial + 1}); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) checkpoint(b backend.Batch, checkpoint *recordpb.LeaseCheckpoint, term consensus.Term) error {
	if consensus.Term(checkpoint.GetTerm()) != term {
		return errOtherTerm
	}
	for _, point := range checkpoint.GetLeases() {
		lease, found := t.lookup(point.Id)
		if !found || lease.serial != point.Serial {
			continue
		}
		lease.timeLeft = time.Duration(point.TimeLeft) * time.Millisecond
		if err := t.store(b, point.Id, lease); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) lookup(id int64) (terms, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lease, found := t.leases[id]
	return lease, found
}

// store writes a lease. A new serial starts its timer afresh.
func (t *Table) store(b backend.Batch, id int64, lease terms) error {
	row := &recordpb.Lease{Id: id, Ttl: lease.ttl, Serial: lease.serial, TimeLeft: lease.timeLeft.Milliseconds()}
	if err := putRow(b, row); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	old, existed := t.leases[id]
	t.leases[id] = lease
	if t.timers != nil && (!existed || old.serial != lease.serial) {
		t.timers.start(id, lease, time.Now(), 0)
	}
	return nil
}

func (t *Table) remove(b backend.Batch, id int64, deleteKeys func(int64) error) error {
	if err := errors.Join(deleteKeys(id), b.Delete(layout.Leases, rowKey(id))); err != nil {
		return err
	}
	t.counts.revoked.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.leases, id)
	if t.timers != nil {
		t.timers.stop(id)
	}
	return nil
}
