package integrity

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// question is what one member asks another.
type question struct {
	// Revision asks for the hash of the whole store through it. If it is zero,
	// Compacted asks for the recorded hashes of the compactions through it.
	Revision  int64 `json:"revision,omitempty"`
	Compacted int64 `json:"compacted,omitempty"`

	// Index asks instead for an [answer], once that entry is applied. That is the
	// digest, unless Through asks for the piece of the history at From, or KeysAt
	// for the piece of the index at Key.
	Index   consensus.Index `json:"index,omitempty"`
	From    mvcc.Place      `json:"from,omitzero"`
	Through int64           `json:"through,omitempty"`
	KeysAt  int64           `json:"keys_at,omitempty"`
	Key     []byte          `json:"key,omitempty"`
	// Named are the members that the asker has alarms about.
	Named []consensus.ID `json:"named,omitempty"`
}

// answer is zero from a build that does not know the question.
type answer struct {
	Load load `json:"load"`
	// Digest is nil if the member no longer has it.
	Digest    *machine.Digest `json:"digest,omitempty"`
	ChangeSum uint64          `json:"changes,omitempty"`
	Piece     *mvcc.Piece     `json:"piece,omitempty"`
	// nextKey follows a piece of the index. Only the asker's own is needed.
	nextKey []byte
}

// load identifies a stretch in which a member's state has only applied entries.
type load struct {
	Process uint64 `json:"process"`
	Number  uint64 `json:"number"`
}

func (a answer) understood() bool { return a.Load != load{} }

type answers map[consensus.ID]answer

func (c *Checker) serve(ctx context.Context, _ consensus.ID, request []byte) ([]byte, error) {
	var q question
	if err := json.Unmarshal(request, &q); err != nil {
		return nil, err
	}
	if q.Index != 0 {
		return encode(c.answer(ctx, q))
	}
	return encode(c.hashes(ctx, q))
}

func encode[T any](value T, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

func (c *Checker) answer(ctx context.Context, q question) (answer, error) {
	if err := c.Machine.WaitApplied(ctx, q.Index); err != nil {
		return answer{}, err
	}
	c.accused.Store(slices.Contains(q.Named, c.Self) && !c.named(c.Self))
	a := answer{Load: load{processID, c.State.Keys.Loads()}}
	var piece mvcc.Piece
	var err error
	switch {
	case q.Through != 0:
		piece, err = c.State.Keys.HashPiece(ctx, q.From, q.Through)
	case q.KeysAt != 0:
		piece, a.nextKey, err = c.State.Keys.HashKeys(ctx, q.Key, q.KeysAt)
	default:
		if digest, changeSum, found := c.Machine.Digest(q.Index); found {
			a.Digest, a.ChangeSum = &digest, changeSum
		}
		return a, nil
	}
	if errors.Is(err, mvcc.ErrCorrupt) {
		// The rows before the damaged one make a sum that the others outvote.
		c.Logger.Error("the stored keys are damaged", "error", err)
		err = nil
	}
	a.Piece = &piece
	return a, err
}

// ask returns the answers that come in time, about the newest applied entry.
func (c *Checker) ask(ctx context.Context, q question, timeout time.Duration) answers {
	// A build that does not know the question reads only Compacted. This value lets it
	// answer at once, with no hash.
	q.Compacted = mvcc.NeverCompacted
	q.Index = c.Machine.Position().Index
	for _, member := range c.State.Members.Current().Members {
		if c.named(member.ID) {
			q.Named = append(q.Named, member.ID)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return gather(ctx, c, q, c.answer)
}

// gather puts a question to every member at once, and leaves out those that fail.
func gather[T any](ctx context.Context, c *Checker, q question, own func(context.Context, question) (T, error)) map[consensus.ID]T {
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		all    = map[consensus.ID]T{}
	)
	request, _ := json.Marshal(q) // it holds only numbers and bytes
	for _, member := range c.State.Members.Current().Members {
		asking.Go(func() {
			var (
				got   T
				reply []byte
				err   error
			)
			if member.ID == c.Self {
				got, err = own(ctx, q)
			} else if reply, err = c.Transport.Call(ctx, member.ID, request); err == nil {
				err = json.Unmarshal(reply, &got)
			}
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				all[member.ID] = got
			}
		})
	}
	asking.Wait()
	return all
}
