// Package alarm keeps the cluster's alarms. A member raises one when it finds
// the quota exceeded or the data corrupt; apply then refuses the affected
// commands everywhere, until an operator disarms it.
//
// A row's key is the member's ID (eight big-endian bytes) and the alarm's type
// (one byte). Its value is empty.
package alarm

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

const keySize = 9

// Everyone is the member of a CORRUPT alarm which says that the members differ with no
// majority. It is not zero, which is what an operator who only stops the writes sends.
const Everyone consensus.ID = math.MaxUint64

// Alarm is one member's complaint.
type Alarm struct {
	Member consensus.ID
	Type   pb.AlarmType
}

func (a Alarm) key() []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(a.Member)), byte(a.Type))
}

func (a Alarm) message() *pb.AlarmMember {
	return &pb.AlarmMember{MemberID: uint64(a.Member), Alarm: a.Type}
}

func compare(a, b Alarm) int {
	return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.Type, b.Type))
}

// Set is alarms in order. It is not modified.
type Set []Alarm

// Read returns the stored alarms.
func Read(r backend.Reader) (Set, error) {
	var raised Set
	rows := r.Cursor(tables.Alarms, nil, nil)
	for rows.Next() {
		key := rows.Key()
		if len(key) != keySize {
			return nil, errors.Join(fmt.Errorf("alarm row %x is damaged", key), rows.Close())
		}
		raised = append(raised, Alarm{consensus.ID(binary.BigEndian.Uint64(key)), pb.AlarmType(key[keySize-1])})
	}
	return raised, rows.Close()
}

// Raised reports whether any member has raised an alarm of the given type.
func (s Set) Raised(t pb.AlarmType) bool {
	return slices.ContainsFunc(s, func(a Alarm) bool { return a.Type == t })
}

// Suspects reports whether a CORRUPT alarm names a member, or [Everyone].
func (s Set) Suspects(member consensus.ID) bool {
	return slices.ContainsFunc(s, func(a Alarm) bool {
		return a.Type == pb.AlarmType_CORRUPT && (a.Member == member || a.Member == Everyone)
	})
}

// Store holds the published [Set]. It may be read from any goroutine.
type Store struct{ raised published.Part[Set] }

// NewStore adds a store without alarms to a state.
func NewStore(in *published.State) *Store { return &Store{published.Add(in, new(Set), nil)} }

// All returns the present alarms.
func (s *Store) All() Set { return *s.raised.Get() }

// Raised is [Set.Raised] of the present alarms.
func (s *Store) Raised(t pb.AlarmType) bool { return s.All().Raised(t) }

// Suspects is [Set.Suspects] of the present alarms.
func (s *Store) Suspects(member consensus.ID) bool { return s.All().Suspects(member) }

// List returns the alarms of one type, or of all for NONE.
func (s *Store) List(t pb.AlarmType) *pb.AlarmResponse {
	response := new(pb.AlarmResponse)
	for _, a := range s.All() {
		if t == pb.AlarmType_NONE || t == a.Type {
			response.Alarms = append(response.Alarms, a.message())
		}
	}
	return response
}

// Writer reads and changes the pending alarms.
type Writer Store

// Writer is for the one goroutine that applies.
func (s *Store) Writer() *Writer { return (*Writer)(s) }

// All returns the alarms that the commands so far have left.
func (w *Writer) All() Set { return *w.raised.Pending() }

// Load replaces the set with the stored one.
func (w *Writer) Load(r backend.Reader) error {
	raised, err := Read(r)
	if err == nil {
		w.raised.Set(&raised)
	}
	return err
}

// Apply raises or disarms an alarm. The response lists it, unless there was
// nothing to disarm.
func (w *Writer) Apply(b backend.Batch, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	a := Alarm{consensus.ID(r.MemberID), r.Alarm}
	if a.Type != pb.AlarmType_NOSPACE && a.Type != pb.AlarmType_CORRUPT {
		return new(pb.AlarmResponse), nil
	}
	raised := slices.Clone(w.All())
	i, found := slices.BinarySearchFunc(raised, a, compare)

	var err error
	switch {
	case r.Action == pb.AlarmRequest_ACTIVATE && found:
	case r.Action == pb.AlarmRequest_ACTIVATE:
		raised, err = slices.Insert(raised, i, a), b.Put(tables.Alarms, a.key(), nil)
	case r.Action == pb.AlarmRequest_DEACTIVATE && found:
		raised, err = slices.Delete(raised, i, i+1), b.Delete(tables.Alarms, a.key())
	default:
		return new(pb.AlarmResponse), nil
	}
	w.raised.Set(&raised)
	return &pb.AlarmResponse{Alarms: []*pb.AlarmMember{a.message()}}, err
}

// Raise is the command that raises an alarm about a member.
func Raise(member consensus.ID, t pb.AlarmType) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Alarm{
		Alarm: &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: uint64(member), Alarm: t},
	}}
}
