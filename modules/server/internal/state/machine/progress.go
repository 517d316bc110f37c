package machine

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/codec"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// Found writes the position from which every founder of a cluster starts.
func Found(b backend.Batch, voters []consensus.ID) error {
	at := consensus.Position{Index: 1, Term: 1, Configuration: consensus.Configuration{Index: 1, Voters: slices.Sorted(slices.Values(voters))}}
	return writeProgress(b, at, nil)
}

// ReadPosition returns the position of a stored state.
func ReadPosition(r backend.Reader) (consensus.Position, error) {
	at, _, err := readProgress(r)
	return at, err
}

func readProgress(r backend.Reader) (consensus.Position, sessions, error) {
	row, found, err := r.Get(tables.Progress, []byte(tables.ProgressKey))
	if err != nil {
		return consensus.Position{}, nil, err
	}
	var p recordpb.Progress
	if err := proto.Unmarshal(row, &p); err != nil || !found {
		return consensus.Position{}, nil, fmt.Errorf("the state's record of its progress is missing or damaged (%d bytes); replace this member or restore a backup", len(row))
	}
	return consensus.Position{
		Index: consensus.Index(p.Index),
		Term:  consensus.Term(p.Term),
		Configuration: consensus.Configuration{
			Index:    consensus.Index(p.ConfigurationIndex),
			Voters:   convert[consensus.ID](p.Voters),
			Learners: convert[consensus.ID](p.Learners),
		},
	}, p.Sessions, nil
}

func writeProgress(b backend.Batch, at consensus.Position, s sessions) error {
	row, err := codec.Marshal(&recordpb.Progress{
		Index:              uint64(at.Index),
		Term:               uint64(at.Term),
		ConfigurationIndex: uint64(at.Configuration.Index),
		Voters:             convert[uint64](at.Configuration.Voters),
		Learners:           convert[uint64](at.Configuration.Learners),
		Sessions:           s,
	})
	if err != nil {
		return err
	}
	return b.Put(tables.Progress, []byte(tables.ProgressKey), row)
}

func convert[To, From ~uint64](ids []From) (converted []To) {
	for _, id := range ids {
		converted = append(converted, To(id))
	}
	return converted
}
