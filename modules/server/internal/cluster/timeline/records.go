package timeline

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// kind is the first byte of a record.
type kind byte

const (
	putKind kind = iota + 1
	deletionKind
	timeKind
	grantKind
	revocationKind
	noLeasesKind
	authKind
	noAuthKind
)

// Records collects the body of a file. The zero value is empty, and keeps its memory for the next file.
type Records struct {
	data, compressed []byte
	zstd             *zstd.Encoder
	err              error
}

// Len returns their size in bytes.
func (r *Records) Len() int { return len(r.data) }

// Reset drops the records.
func (r *Records) Reset() { r.data, r.err = r.data[:0], nil }

func (r *Records) begin(k kind, numbers ...int64) {
	r.data = append(r.data, byte(k))
	r.numbers(numbers...)
}

func (r *Records) numbers(numbers ...int64) {
	for _, n := range numbers {
		r.data = protowire.AppendVarint(r.data, uint64(n))
	}
}

// AddChange adds a put or a deletion.
func (r *Records) AddChange(c mvcc.Change) {
	if c.Deleted {
		r.begin(deletionKind, c.Revision, c.Sub)
		r.data = protowire.AppendBytes(r.data, c.KV.Key)
		return
	}
	r.begin(putKind, c.Revision, c.Sub)
	r.data = protowire.AppendBytes(r.data, c.KV.Key)
	r.numbers(c.KV.CreateRevision, c.KV.Version, c.KV.Lease)
	r.data = protowire.AppendBytes(r.data, c.KV.Value)
}

// AddTime says that the records so far, which end at a revision, had been applied by a time.
// If it is late, the times of those since the last such record are not known.
func (r *Records) AddTime(revision int64, t time.Time, late bool) {
	r.begin(timeKind, revision, t.UnixMicro(), int64(protowire.EncodeBool(late)))
}

// AddLease adds a grant or a revocation.
func (r *Records) AddLease(c lease.Change) {
	if c.Ended {
		r.begin(revocationKind, c.ID)
	} else {
		r.begin(grantKind, c.ID, c.TTL)
	}
}

// ForgetLeases ends every lease. The grants of those that remain must follow in the same file.
func (r *Records) ForgetLeases() { r.begin(noLeasesKind) }

// ReplaceAuth adds the whole auth state.
func (r *Records) ReplaceAuth(state auth.State) {
	r.begin(noAuthKind)
	r.AddAuth(&auth.Difference{State: state})
}

// AddAuth adds a change of the users and roles.
func (r *Records) AddAuth(d *auth.Difference) {
	r.begin(authKind, int64(protowire.EncodeBool(d.Enabled)), int64(d.Revision))
	addMessages(r, d.Users)
	addMessages(r, d.Roles)
	for _, names := range [][]string{d.DeletedUsers, d.DeletedRoles} {
		r.numbers(int64(len(names)))
		for _, name := range names {
			r.data = protowire.AppendString(r.data, name)
		}
	}
}

func addMessages[M proto.Message](r *Records, messages []M) {
	r.numbers(int64(len(messages)))
	for _, m := range messages {
		encoded, err := proto.Marshal(m)
		r.data, r.err = protowire.AppendBytes(r.data, encoded), cmp.Or(r.err, err)
	}
}

// compress returns bytes that are valid until its next call.
func (r *Records) compress() (_ []byte, err error) {
	switch {
	case r.err != nil || len(r.data) == 0:
		return nil, r.err
	case len(r.data) > maxBodyBytes:
		return nil, fmt.Errorf("a file would hold %d bytes of users, roles and leases, and the limit is %d", len(r.data), maxBodyBytes)
	case r.zstd == nil:
		r.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		if err != nil {
			return nil, err
		}
	}
	r.compressed = r.zstd.EncodeAll(r.data, r.compressed[:0])
	return r.compressed, nil
}

// record is one that has been read. Its kind says which field is set.
type record struct {
	kind kind
	// change has only its revision in a record of a time.
	change mvcc.Change
	time   time.Time
	late   bool
	lease  lease.Change
	auth   *auth.Difference
}

func (r *record) isChange() bool { return r.kind == putKind || r.kind == deletionKind }

// errEnough ends a visit of records early.
var errEnough = errors.New("no more records are wanted")

// visitRecords calls visit with each record of a file. A change is valid only during its visit.
func visitRecords(name string, data []byte, visit func(*record) error) error {
	f, kv := fields{rest: data}, new(mvccpb.KeyValue)
	for r := new(record); len(f.rest) > 0; {
		r.kind, f.rest = kind(f.rest[0]), f.rest[1:]
		switch r.kind {
		case putKind, deletionKind:
			r.change = mvcc.Change{Revision: f.number(), Sub: f.number(), Deleted: r.kind == deletionKind, KV: kv}
			kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, kv.Value = f.bytes(), 0, 0, 0, 0, nil
			if r.kind == putKind {
				kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, kv.Value = f.number(), r.change.Revision, f.number(), f.number(), f.bytes()
			}
		case timeKind:
			r.change, r.time, r.late = mvcc.Change{Revision: f.number()}, time.UnixMicro(f.number()).UTC(), f.number() != 0
		case grantKind:
			r.lease = lease.Change{Record: lease.Record{ID: f.number(), TTL: f.number()}}
		case revocationKind:
			r.lease = lease.Change{Record: lease.Record{ID: f.number()}, Ended: true}
		case authKind:
			r.auth = f.auth()
		case noLeasesKind, noAuthKind:
		default:
			f.bad = true
		}
		if f.bad {
			return FileError{name, fmt.Sprintf("has a record of kind %d that cannot be decoded", r.kind)}
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

// fields reads those of records. After the first malformed one, bad is set and all are empty.
type fields struct {
	rest []byte
	bad  bool
}

func (f *fields) skip(n int) {
	if n < 0 {
		*f = fields{bad: true}
	} else {
		f.rest = f.rest[n:]
	}
}

func (f *fields) number() int64 {
	v, n := protowire.ConsumeVarint(f.rest)
	f.skip(n)
	return int64(v)
}

func (f *fields) bytes() []byte {
	b, n := protowire.ConsumeBytes(f.rest)
	f.skip(n)
	return b
}

// each calls read with the elements of a counted list.
func (f *fields) each(read func([]byte) error) {
	for left := f.number(); left > 0 && !f.bad; left-- {
		if read(f.bytes()) != nil {
			f.skip(-1)
		}
	}
}

func (f *fields) auth() *auth.Difference {
	d := &auth.Difference{State: auth.State{Enabled: f.number() != 0, Revision: uint64(f.number())}}
	f.each(func(b []byte) error {
		d.Users = append(d.Users, new(authpb.User))
		return proto.Unmarshal(b, d.Users[len(d.Users)-1])
	})
	f.each(func(b []byte) error {
		d.Roles = append(d.Roles, new(authpb.Role))
		return proto.Unmarshal(b, d.Roles[len(d.Roles)-1])
	})
	for _, names := range []*[]string{&d.DeletedUsers, &d.DeletedRoles} {
		f.each(func(b []byte) error {
			*names = append(*names, string(b))
			return nil
		})
	}
	return d
}
