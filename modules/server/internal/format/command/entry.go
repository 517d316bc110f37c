package command

import (
	"fmt"

	"github.com/rungkv/rung/modules/server/internal/format/codec"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Pack encodes a proposal as the content of a log entry.
func Pack(p *recordpb.Proposal) ([]byte, error) {
	return codec.Marshal(&recordpb.Entry{Proposals: []*recordpb.Proposal{p}})
}

// Unpack decodes the content of a log entry, leaving its envelopes sealed.
// It copies no command, so they alias the entry.
func Unpack(entry []byte) ([]*recordpb.Proposal, error) {
	var decoded recordpb.Entry
	if err := codec.Unmarshal(entry, &decoded); err != nil {
		return nil, fmt.Errorf("cannot decode a log entry: %w", err)
	}
	return decoded.Proposals, nil
}
