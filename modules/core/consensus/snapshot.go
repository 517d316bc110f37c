package consensus

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
)

// snapshotReceipt is the receiver's answer.
const snapshotReceipt = 1

// SendSnapshot streams the state of cfg.Machine to a member that serves
// [ReceiveSnapshots], and returns its position once that member has accepted it.
// A plug-in may use the pair, or have an exchange of its own.
//
// The state may hold what a later leader committed. So leads is called after it
// is captured, and unless the node still leads in term, the error is
// [ErrLeadershipLost] and nothing is sent.
//
// The stream's format never changes: the term in eight big-endian bytes and then
// the state machine's own stream, answered by the byte 1.
func SendSnapshot(ctx context.Context, cfg Config, to ID, term Term, leads func(Term) bool) (_ Position, err error) {
	stream, err := cfg.Transport.Stream(ctx, to)
	if err != nil {
		return Position{}, err
	}
	closeStream := func() { _ = stream.Close() } // The receiver's answer reports success, so this error adds nothing.
	defer closeStream()
	defer context.AfterFunc(ctx, closeStream)()

	snapshot, err := cfg.Machine.Snapshot()
	if err != nil {
		return Position{}, err
	}
	defer func() { err = errors.Join(err, snapshot.Close()) }()
	if !leads(term) {
		return Position{}, ErrLeadershipLost
	}
	at := snapshot.Position()
	cfg.Logger.Info("sending a snapshot", "to", to, "index", at.Index)
	if err = binary.Write(stream, binary.BigEndian, term); err == nil {
		_, err = snapshot.WriteTo(stream)
	}
	if err != nil {
		return Position{}, err
	}
	if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
		return Position{}, fmt.Errorf("no receipt: %w", err)
	}
	return at, nil
}

// ReceiveSnapshots returns a [Handler.Stream] for what [SendSnapshot] sends. It
// takes one snapshot at a time, and hangs up on any other.
//
// accept checks the term, passes state to [StateMachine.Stage], and returns nil
// once the node holds all that the snapshot does. Its error fails the sender,
// and is logged unless ctx, which ends when the node stops, has ended.
func ReceiveSnapshots(ctx context.Context, cfg Config, accept func(from ID, term Term, state io.Reader) error) func(ID, io.ReadWriter) {
	var receiving atomic.Bool
	return func(from ID, stream io.ReadWriter) {
		if !receiving.CompareAndSwap(false, true) {
			return
		}
		var term Term
		err := binary.Read(stream, binary.BigEndian, &term)
		if err == nil {
			err = accept(from, term, stream)
		}
		receiving.Store(false) // The sender's next snapshot may follow the receipt at once.
		if err == nil {
			_, err = stream.Write([]byte{snapshotReceipt})
		}
		if err != nil && ctx.Err() == nil {
			cfg.Logger.Warn("could not receive a snapshot", "from", from, "error", err)
		}
	}
}
