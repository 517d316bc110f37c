package consensus_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
)

// The bytes are pinned, as members of different releases exchange them.
const snapshotOfTerm258 = "\x00\x00\x00\x00\x00\x00\x01\x02" + "state"

// scriptedStream is the one stream of a transport. It reads what it was given,
// and keeps what is written.
type scriptedStream struct {
	consensus.Transport
	io.Reader
	written bytes.Buffer
}

func (s *scriptedStream) Write(p []byte) (int, error) { return s.written.Write(p) }
func (s *scriptedStream) Close() error                { return nil }

func (s *scriptedStream) Stream(context.Context, consensus.ID) (io.ReadWriteCloser, error) {
	return s, nil
}

// fixedState is a state machine that is its own snapshot.
type fixedState struct {
	consensus.StateMachine
	closed bool
}

func (s *fixedState) Snapshot() (consensus.Snapshot, error) { return s, nil }
func (s *fixedState) Position() consensus.Position          { return consensus.Position{Index: 7} }
func (s *fixedState) WriteTo(w io.Writer) (int64, error) {
	return strings.NewReader("state").WriteTo(w)
}

func (s *fixedState) Close() error {
	s.closed = true
	return nil
}

func TestSendSnapshot(t *testing.T) {
	for name, tc := range map[string]struct {
		leads        bool
		answer, sent string
		index        consensus.Index
		err          error
	}{
		"accepted": {true, "\x01", snapshotOfTerm258, 7, nil},
		"refused":  {true, "", snapshotOfTerm258, 0, io.EOF},
		"deposed":  {false, "\x01", "", 0, consensus.ErrLeadershipLost},
	} {
		stream, state := &scriptedStream{Reader: strings.NewReader(tc.answer)}, &fixedState{}
		cfg := consensus.Config{Transport: stream, Machine: state, Logger: slog.New(slog.DiscardHandler)}
		at, err := consensus.SendSnapshot(t.Context(), cfg, 2, 258, func(consensus.Term) bool { return tc.leads })
		if at.Index != tc.index || !errors.Is(err, tc.err) || stream.written.String() != tc.sent || !state.closed {
			t.Errorf("%s: got index %d and %v, sent %q, closed the snapshot: %t", name, at.Index, err, &stream.written, state.closed)
		}
	}
}

func TestReceiveSnapshotsAnswersOnlyWhatIsAccepted(t *testing.T) {
	var receive func(consensus.ID, io.ReadWriter)
	offer := func() (answer string) {
		stream := &scriptedStream{Reader: strings.NewReader(snapshotOfTerm258)}
		receive(1, stream)
		return stream.written.String()
	}
	var refusal error
	cfg := consensus.Config{Logger: slog.New(slog.DiscardHandler)}
	receive = consensus.ReceiveSnapshots(t.Context(), cfg, func(from consensus.ID, term consensus.Term, state io.Reader) error {
		if content, err := io.ReadAll(state); from != 1 || term != 258 || string(content) != "state" || err != nil {
			t.Errorf("got %q, %v from member %v in term %d", content, err, from, term)
		}
		if answer := offer(); answer != "" {
			t.Errorf("a second snapshot at the same time was answered with %q", answer)
		}
		return refusal
	})

	refusal = errors.New("its term is over")
	if answer := offer(); answer != "" {
		t.Errorf("a refused snapshot was answered with %q", answer)
	}
	refusal = nil
	if answer := offer(); answer != "\x01" {
		t.Errorf("an accepted snapshot was answered with %q", answer)
	}
}
