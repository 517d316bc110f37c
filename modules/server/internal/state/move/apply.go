package move

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

var (
	// ErrNotEmpty refuses to begin a move that would destroy data.
	ErrNotEmpty = status.Error(codes.FailedPrecondition,
		"rung: --follow needs an empty cluster, and this one holds data of its own; start without --follow to keep that data, as after a move that has ended. "+
			"To copy the source, found another cluster in new data directories")

	errMalformed = status.Error(codes.InvalidArgument, "rung: malformed move command")
)

// Data is the rest of the replicated state, within one batch.
type Data struct {
	Batch   backend.Batch
	Keys    *mvcc.Writer
	Leases  *lease.Writer
	Auth    *auth.Writer
	Members *membership.State
	// Compress allows new values to be stored compressed.
	Compress bool
	// Gaps allows a gap in the revisions to be stored.
	Gaps bool
	// Closes says that the source has to be closed before a cut-over.
	Closes bool
}

// IsEmpty reports whether a cluster has never been written to.
func IsEmpty(revision int64, leases interface{ Len() int }, users interface{ View() *auth.View }) bool {
	return revision == 1 && leases.Len() == 0 && len(users.View().UserNames()) == 0
}

// Forwarders returns the members that may forward requests. One that starts
// later applies the present state first.
func Forwarders(cluster *membership.State) (ids []consensus.ID) {
	for _, m := range cluster.Members {
		if m.Started {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Apply runs a command. A gRPC status error is a refusal, which wrote nothing.
// Only "clear" has a response: whether this member has rows left.
func (s *Writer) Apply(d Data, c *recordpb.MoveCommand) (proto.Message, error) {
	state, at := s.Current(), Stamp{Attempt(c.GetAttempt()), Attempt(c.GetBegan())}
	switch op := c.GetOp().(type) {
	case *recordpb.MoveCommand_Mirror:
		return nil, unless(state.Mirror(at), func() error { return s.mirror(d, at, op.Mirror) })
	case *recordpb.MoveCommand_Compacted:
		return nil, unless(state.Mirror(at), func() error { return d.compact(op.Compacted) })
	case *recordpb.MoveCommand_Leases:
		return nil, unless(state.Reconcile(at), func() error { return d.reconcileLeases(op.Leases) })
	case *recordpb.MoveCommand_Auth:
		return nil, unless(state.Reconcile(at), func() error { return s.replaceAuth(d, state, op.Auth) })
	case *recordpb.MoveCommand_Clear:
		next, err := state.Clear(at)
		if err != nil {
			return nil, err
		}
		more, err := d.Keys.ClearSome()
		return wrapperspb.Bool(more), errors.Join(err, s.save(d.Batch, next))
	}

	next, err := state.Next(Facts{
		Revision: d.Keys.Revision(), Compacted: d.Keys.CompactRevision, Empty: IsEmpty(d.Keys.Revision(), d.Leases, d.Auth),
		Forwarders: Forwarders(d.Members), Closes: d.Closes,
	}, c)
	if err != nil {
		return nil, err
	}
	return nil, s.enter(d, next, c)
}

func (s *Writer) replaceAuth(d Data, state State, users *recordpb.MoveAuth) error {
	if err := d.Auth.Replace(d.Batch, authOf(users)); err != nil || state.PasswordsUnchecked == users.GetPasswordsUnchecked() {
		return err
	}
	state.PasswordsUnchecked = users.GetPasswordsUnchecked()
	return s.save(d.Batch, state)
}

func unless(refusal error, do func() error) error {
	if refusal != nil {
		return refusal
	}
	return do()
}

// Facts are what the transitions need to know of [Data].
type Facts struct {
	Revision, Compacted int64
	Forwarders          []consensus.ID
	Empty, Closes       bool
}

// Next returns the state that a stamped command leads to, and writes nothing.
func (s State) Next(d Facts, c *recordpb.MoveCommand) (State, error) {
	at, revision := Stamp{Attempt(c.GetAttempt()), Attempt(c.GetBegan())}, d.Revision
	switch op := c.GetOp().(type) {
	case *recordpb.MoveCommand_Seed:
		if s.Phase == None && !d.Empty {
			return s, ErrNotEmpty
		}
		if op.Seed && d.Closes {
			s.Discarded = max(s.Discarded, revision)
		}
		return s.Seed(at, op.Seed)
	case *recordpb.MoveCommand_Piece:
		if !wellFormed(op.Piece.GetChanges()) {
			return s, errMalformed
		}
		return s.Piece(at, op.Piece.GetNumber())
	case *recordpb.MoveCommand_Seeded:
		return s.Seeded(at, op.Seeded.GetPieces(), op.Seeded.GetRevision(), sourceOf(op.Seeded.GetSource()))
	case *recordpb.MoveCommand_Verified:
		return s.Verify(at, op.Verified.GetRevision(), op.Verified.GetSourceIndex())
	case *recordpb.MoveCommand_Diverge:
		return s.Diverge(at, op.Diverge)
	case *recordpb.MoveCommand_CutOver:
		if d.Closes && !s.Closed {
			return s, ErrOvertaken
		}
		return s.CutOver(at)
	case *recordpb.MoveCommand_Promise:
		return s.Promise(at, consensus.ID(op.Promise))
	case *recordpb.MoveCommand_Own:
		return s.Own(at, d.Forwarders, op.Own, revision)
	case *recordpb.MoveCommand_Abort:
		return s.Abort(at)
	case *recordpb.MoveCommand_Trailed:
		return s.Trail(at, op.Trailed)
	case *recordpb.MoveCommand_Slow:
		return s.Slow(at, op.Slow)
	case *recordpb.MoveCommand_Detach:
		return s.Detach(at, op.Detach)
	case *recordpb.MoveCommand_Back:
		return s.Back(at)
	case *recordpb.MoveCommand_HandBack:
		return s.HandBack(at, op.HandBack, revision)
	case *recordpb.MoveCommand_Finalize:
		return s.Finalize(at)
	case *recordpb.MoveCommand_Promote:
		return s.Promote(at, revision, Key(c.Key))
	case *recordpb.MoveCommand_Close:
		return s.Close(at, Key(c.Key))
	case *recordpb.MoveCommand_Closed:
		return s.FinishClosing(at, sourceOf(op.Closed))
	case *recordpb.MoveCommand_ForgetKey:
		return s.ForgetKey(at, Key(c.Key), op.ForgetKey)
	case *recordpb.MoveCommand_Abandon:
		return s.Abandon(at, op.Abandon)
	case *recordpb.MoveCommand_AwaitRestore:
		return s.AwaitRestore(at, revision)
	case *recordpb.MoveCommand_Resume:
		return s.Resume(at, op.Resume, d.Compacted)
	}
	return s, errMalformed
}

// enter changes the data as a transition requires, and then the state.
func (s *Writer) enter(d Data, next State, c *recordpb.MoveCommand) (err error) {
	switch op := c.GetOp().(type) {
	case *recordpb.MoveCommand_Piece:
		err = d.storePiece(op.Piece)
	case *recordpb.MoveCommand_Seeded:
		d.Keys.JumpTo(op.Seeded.GetRevision(), op.Seeded.GetCompacted())
	case *recordpb.MoveCommand_Promote:
		// Clients may have seen later revisions on the source. None is used again,
		// and a watcher that has seen one learns that it has to start afresh.
		if raised := d.Keys.Revision() + op.Promote; d.Gaps {
			d.Keys.Jump(raised)
		} else {
			d.Keys.JumpTo(raised, raised)
		}
	}
	if err == nil && next.Phase.Owns() && !s.Current().Phase.Owns() {
		// This cluster has not seen the latest renewals, so each lease gets its full time.
		err = errors.Join(d.Leases.RestartAll(d.Batch), d.dropStaged())
	}
	if err != nil {
		return err
	}
	return s.save(d.Batch, next)
}
