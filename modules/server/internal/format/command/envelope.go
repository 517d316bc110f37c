package command

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/codec"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Seal encodes c and labels it with the release that it needs. The sequence is
// left for the proposer. A command must pass [Restrict] first.
func Seal(c *recordpb.Command) (*recordpb.Envelope, error) {
	encoded, err := codec.Marshal(c)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "rung: cannot encode the request: %v", err)
	}
	e := &recordpb.Envelope{Command: encoded}
	if needs := Needs(c); first().Less(needs) {
		e.Needs = needs.String()
	}
	return e, nil
}

// Label returns the release that an envelope says it needs.
func Label(e *recordpb.Envelope) (version.Version, error) {
	if e.Needs == "" {
		return first(), nil
	}
	v, err := version.Parse(e.Needs)
	if err != nil {
		return version.Version{}, fmt.Errorf("a command needs release %q: %w", e.Needs, err)
	}
	return v, nil
}

// Gate refuses, with a gRPC status, an envelope that is above the cluster
// version. The proposer asks, to spare the log; apply asks again, and decides.
// Any other error means that the envelope is damaged.
func Gate(e *recordpb.Envelope, cluster version.Version) error {
	if e.Needs == "" {
		return nil
	}
	needs, err := Label(e)
	if err != nil {
		return err
	}
	if cluster.Less(needs) {
		return status.Errorf(codes.FailedPrecondition, "rung: this request needs cluster version %s, and the cluster is at %s", needs, cluster)
	}
	return nil
}

// Open decodes an envelope as a binary of the given release. An error means
// that the member must halt: skipping a command would fork the state.
func Open(e *recordpb.Envelope, binary version.Version) (*recordpb.Command, error) {
	c := new(recordpb.Command)
	if err := codec.Unmarshal(e.Command, c); err != nil {
		return nil, fmt.Errorf("cannot decode a command: %w", err)
	}
	label, err := Label(e)
	switch {
	case err != nil:
		return nil, err
	case binary.Less(label):
		return nil, fmt.Errorf("a command needs release %s, and this binary is %s; start the newer binary", label, binary)
	case label.Less(Needs(c)):
		return nil, fmt.Errorf("a command labelled %s holds a field of release %s", label, Needs(c))
	case c.Op == nil:
		return nil, errors.New("a command holds no operation that this binary knows")
	}
	return c, nil
}
