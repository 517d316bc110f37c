package move

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// AssumedTTL is the time, in seconds, given to a lease that is known only from
// a key that names it.
const AssumedTTL = 60

const stagedKind = 's'

// Change returns a key as a change left it, in the form that goes into the log.
// The version of a deletion is zero.
func Change(revision int64, sub uint32, kv *mvccpb.KeyValue) *recordpb.MoveChange {
	return &recordpb.MoveChange{
		Revision: revision, Sub: sub, Key: kv.GetKey(), Value: kv.GetValue(),
		Version: kv.GetVersion(), CreateRevision: kv.GetCreateRevision(), Lease: kv.GetLease(),
	}
}

func changeOf(c *recordpb.MoveChange) mvcc.Change {
	return mvcc.Change{
		Revision: c.Revision, Sub: int64(c.Sub), Deleted: c.Version == 0,
		KV: &mvccpb.KeyValue{Key: c.Key, Value: c.Value, Version: c.Version, CreateRevision: c.CreateRevision, Lease: c.Lease},
	}
}

func mirroredOf(stored []*recordpb.MoveChange) []mvcc.Mirrored {
	changes := make([]mvcc.Mirrored, len(stored))
	for i, c := range stored {
		if changes[i].Change = changeOf(c); c.Run != nil {
			changes[i].Run = &mvcc.Run{Last: c.Run.Last, Count: int64(c.Run.Count), Lease: c.Run.Lease}
		}
	}
	return changes
}

// SubAfter returns the position in its revision of the change that follows c.
func SubAfter(c *recordpb.MoveChange) uint32 { return c.Sub + max(c.Run.GetCount(), 1) }

func wellFormed(changes []*recordpb.MoveChange) bool {
	return !slices.ContainsFunc(changes, func(c *recordpb.MoveChange) bool {
		return len(c.GetKey()) == 0 || c.Revision < 1 || c.Version < 0 || c.Version > 0 && (c.CreateRevision < 1 || c.CreateRevision > c.Revision) ||
			c.Run != nil && (c.Version > 0 || c.Run.Count == 0 || SubAfter(c) < c.Sub)
	})
}

// storePiece adds a part of a snapshot. The first removes what is left of the
// former copy, of which members hold different rows.
func (d Data) storePiece(piece *recordpb.MovePiece) (err error) {
	for more := piece.Number == 0; more; {
		if more, err = d.Keys.ClearSome(); err != nil {
			return err
		}
	}
	changes := make([]mvcc.Change, len(piece.Changes))
	for i, c := range piece.Changes {
		changes[i] = changeOf(c)
	}
	return d.Keys.Import(changes, d.Compress)
}

// mirror applies the revisions that follow the store's. It ignores older ones,
// refuses a gap, and diverges at one that cannot have followed the copy.
func (s *Writer) mirror(d Data, at Stamp, m *recordpb.MoveChanges) error {
	changes, next := m.GetChanges(), d.Keys.Revision()+1
	if !wellFormed(changes) {
		return errMalformed
	}
	changes = slices.DeleteFunc(changes, func(c *recordpb.MoveChange) bool { return c.Revision < next })
	if len(changes) == 0 {
		return nil
	}
	if m.More {
		return d.stage(changes, next)
	}
	wasStaged, staged := changes[0].Sub > 0, uint32(0)
	if wasStaged {
		err := d.readStaged(func(part []*recordpb.MoveChange) error {
			for _, c := range part {
				if c.Revision != next || c.Sub != staged {
					return gapBefore(c, next)
				}
				staged = SubAfter(c)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	revisions, err := splitRevisions(changes, next, staged)
	if err != nil {
		return err
	}
	for i, last := range revisions {
		err = d.mirrorRevision(func(visit func([]*recordpb.MoveChange) error) error {
			if wasStaged && i == 0 {
				if err := d.readStaged(visit); err != nil {
					return err
				}
			}
			return visit(last)
		})
		if err != nil {
			break
		}
	}
	if mismatch, is := errors.AsType[mvcc.Mismatch](err); is {
		diverged, _ := s.Current().Diverge(at, mismatch.Error()) // Mirror has checked the stamp
		err = s.save(d.Batch, diverged)
	}
	if err != nil || !wasStaged {
		return err
	}
	return d.dropStaged()
}

// mirrorRevision applies a revision, of which parts visits one part at a time.
func (d Data) mirrorRevision(parts func(visit func([]*recordpb.MoveChange) error) error) error {
	err := d.Keys.Mirror(func(visit func([]mvcc.Mirrored) error) error {
		return parts(func(part []*recordpb.MoveChange) error { return visit(mirroredOf(part)) })
	}, d.Compress)
	if err != nil {
		return err
	}
	return parts(d.assumeLeases)
}

// splitRevisions checks that no change is missing from a revision on, whose first
// changes are staged.
func splitRevisions(changes []*recordpb.MoveChange, next int64, staged uint32) (revisions [][]*recordpb.MoveChange, err error) {
	for ; len(changes) > 0; next, staged = next+1, 0 {
		n := 0
		for sub := staged; n < len(changes) && changes[n].Revision == next && changes[n].Sub == sub; n++ {
			sub = SubAfter(changes[n])
		}
		if n == 0 {
			return nil, gapBefore(changes[0], next)
		}
		revisions, changes = append(revisions, changes[:n]), changes[n:]
	}
	return revisions, nil
}

func gapBefore(c *recordpb.MoveChange, next int64) error {
	return status.Errorf(codes.OutOfRange, "rung: the source's watch has a gap: revision %d is next, and change %d of revision %d came", next, c.Sub, c.Revision)
}

// stage keeps a part of a revision. Its last part checks that they all fit together.
func (d Data) stage(changes []*recordpb.MoveChange, next int64) error {
	if changes[0].Revision != next {
		return gapBefore(changes[0], next)
	}
	sub, part := changes[0].Sub, &recordpb.MoveChanges{Changes: changes}
	if sub == 0 {
		if err := d.dropStaged(); err != nil {
			return err
		}
	}
	return putRow(d.Batch, binary.BigEndian.AppendUint32([]byte{stagedKind}, sub), &recordpb.MoveRow{Row: &recordpb.MoveRow_Staged{Staged: part}})
}

// scanStaged has no cursor open during a visit, which may therefore write.
func (d Data) scanStaged(visit func(key, value []byte) error) error {
	for from := []byte{stagedKind}; ; {
		var key, value []byte
		rows := d.Batch.Cursor(tables.Move, from, []byte{stagedKind + 1})
		if rows.Next() {
			key, value = bytes.Clone(rows.Key()), bytes.Clone(rows.Value())
		}
		if err := rows.Close(); err != nil || key == nil {
			return err
		}
		if err := visit(key, value); err != nil {
			return err
		}
		from = append(key, 0)
	}
}

func (d Data) readStaged(visit func([]*recordpb.MoveChange) error) error {
	return d.scanStaged(func(key, value []byte) error {
		var row recordpb.MoveRow
		if err := proto.Unmarshal(value, &row); err != nil {
			return fmt.Errorf("staged row %x is damaged: %w", key, err)
		}
		return visit(row.GetStaged().GetChanges())
	})
}

func (d Data) dropStaged() error {
	return d.scanStaged(func(key, _ []byte) error { return d.Batch.Delete(tables.Move, key) })
}

// DropRuns empties a staged part that has a run. That leaves a gap, after which the
// leader sends the revision again.
func DropRuns(value []byte) (rewritten []byte, changed bool, err error) {
	var row recordpb.MoveRow
	if err := proto.Unmarshal(value, &row); err != nil {
		return nil, false, err
	}
	if !slices.ContainsFunc(row.GetStaged().GetChanges(), func(c *recordpb.MoveChange) bool { return c.Run != nil }) {
		return value, false, nil
	}
	row.GetStaged().Changes = nil
	rewritten, err = proto.Marshal(&row)
	return rewritten, true, err
}

// forgetRuns is [DropRuns] for every staged part.
func forgetRuns(b backend.Batch) error {
	return Data{Batch: b}.scanStaged(func(key, value []byte) error {
		rewritten, changed, err := DropRuns(value)
		if err != nil || !changed {
			return err
		}
		return b.Put(tables.Move, key, rewritten)
	})
}

// assumeLeases makes sure that every key's lease exists, since a watch shows no
// grant. Otherwise the key would never expire after a promotion.
func (d Data) assumeLeases(changes []*recordpb.MoveChange) error {
	for _, c := range changes {
		if c.Lease != 0 && !d.Leases.Exists(c.Lease) {
			if err := d.Leases.Set(d.Batch, lease.Record{ID: c.Lease, TTL: AssumedTTL}); err != nil {
				return err
			}
		}
	}
	return nil
}

// reconcileLeases keeps a lease until the deletion of its keys is mirrored.
func (d Data) reconcileLeases(m *recordpb.MoveLeases) error {
	if slices.ContainsFunc(m.GetSet(), func(l *recordpb.LeaseGrant) bool { return l.GetId() == 0 || l.Ttl < 1 || l.Ttl > lease.MaxTTL }) {
		return errMalformed
	}
	for _, l := range m.GetSet() {
		if err := d.Leases.Set(d.Batch, lease.Record{ID: l.Id, TTL: l.Ttl}); err != nil {
			return err
		}
	}
	for _, id := range m.GetDrop() {
		used := false
		err := d.Keys.LeaseKeys(id, func([]byte) bool { used = true; return false })
		if err == nil && !used {
			err = d.Leases.Drop(d.Batch, id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d Data) compact(revision int64) (err error) {
	if d.Keys.CompactRevision < revision && revision <= d.Keys.Revision() {
		_, err = d.Keys.Compact(&pb.CompactionRequest{Revision: revision})
	}
	return err
}

// Auth returns a backup's users and roles in the form that goes into the log.
func Auth(from auth.State) *recordpb.MoveAuth {
	m := &recordpb.MoveAuth{Enabled: from.Enabled, Revision: from.Revision}
	for _, u := range from.Users {
		m.Users = append(m.Users, &recordpb.AuthUser{
			Name: string(u.Name), PasswordHash: u.Password, NoPassword: u.GetOptions().GetNoPassword(), Roles: u.Roles,
		})
	}
	for _, role := range from.Roles {
		m.Roles = append(m.Roles, &recordpb.MoveRole{Name: role.Name, Permissions: role.KeyPermission})
	}
	return m
}

func authOf(m *recordpb.MoveAuth) auth.State {
	state := auth.State{Enabled: m.GetEnabled(), Revision: m.GetRevision()}
	for _, u := range m.GetUsers() {
		state.Users = append(state.Users, &authpb.User{
			Name: []byte(u.Name), Password: u.PasswordHash, Roles: u.Roles, Options: &authpb.UserAddOptions{NoPassword: u.NoPassword},
		})
	}
	for _, role := range m.GetRoles() {
		state.Roles = append(state.Roles, &authpb.Role{Name: role.Name, KeyPermission: role.Permissions})
	}
	return state
}
