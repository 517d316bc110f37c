package command

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

var errMalformedEntry = errors.New("cannot decode a log entry")

// Pack encodes a proposal as the content of a log entry.
func Pack(p *recordpb.Proposal) ([]byte, error) {
	return proto.Marshal(&recordpb.Entry{Proposals: []*recordpb.Proposal{p}})
}

// Unpack decodes the content of a log entry, leaving its envelopes sealed.
// Unlike proto.Unmarshal it copies no command, so they alias the entry.
func Unpack(entry []byte) (proposals []*recordpb.Proposal, err error) {
	ok := eachField(entry, func(f field) bool {
		if !f.is(1, protowire.BytesType) {
			return true
		}
		p := new(recordpb.Proposal)
		proposals = append(proposals, p)
		return unpackProposal(p, f.bytes)
	})
	if !ok {
		return nil, errMalformedEntry
	}
	return proposals, nil
}

func unpackProposal(p *recordpb.Proposal, encoded []byte) bool {
	return eachField(encoded, func(f field) bool {
		switch {
		case f.is(1, protowire.Fixed64Type):
			p.Member = f.number
		case f.is(2, protowire.VarintType):
			p.Boot = f.number
		case f.is(3, protowire.VarintType):
			p.Floor = f.number
		case f.is(4, protowire.BytesType):
			e := new(recordpb.Envelope)
			p.Envelopes = append(p.Envelopes, e)
			return unpackEnvelope(e, f.bytes)
		}
		return true
	})
}

func unpackEnvelope(e *recordpb.Envelope, encoded []byte) bool {
	return eachField(encoded, func(f field) bool {
		switch {
		case f.is(1, protowire.VarintType):
			e.Sequence = f.number
		case f.is(2, protowire.BytesType):
			e.Needs = string(f.bytes)
		case f.is(3, protowire.BytesType):
			e.Command = f.bytes
		}
		return true
	})
}

// field is one field of an encoded message.
type field struct {
	id     protowire.Number
	kind   protowire.Type
	number uint64
	bytes  []byte
}

func (f field) is(id protowire.Number, kind protowire.Type) bool { return f.id == id && f.kind == kind }

// eachField reports whether message is well formed and visit accepts it all.
func eachField(message []byte, visit func(field) bool) bool {
	for len(message) > 0 {
		var f field
		var n int
		if f.id, f.kind, n = protowire.ConsumeTag(message); n < 0 {
			return false
		}
		message = message[n:]
		switch f.kind {
		case protowire.VarintType:
			f.number, n = protowire.ConsumeVarint(message)
		case protowire.Fixed64Type:
			f.number, n = protowire.ConsumeFixed64(message)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(message)
		default:
			n = protowire.ConsumeFieldValue(f.id, f.kind, message)
		}
		if n < 0 || !visit(f) {
			return false
		}
		message = message[n:]
	}
	return true
}
