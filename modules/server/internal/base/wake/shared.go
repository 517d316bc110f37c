package wake

import (
	"context"
	"sync"
)

// Shared lets concurrent callers share one request, and keeps at most one in flight.
// A caller never shares a request that began before its call, whose answer may miss
// something that the caller has seen. The zero value is ready to use.
type Shared[Answer any] struct {
	mu                 sync.Mutex
	running, gathering *round[Answer]
}

type round[Answer any] struct {
	// turn is given to one of the callers when the round before has ended.
	turn   chan struct{}
	done   chan struct{}
	answer Answer
	err    error
}

// Do returns the answer to this caller's request or to another's. The request must
// not end with ctx, since others wait for it.
func (s *Shared[Answer]) Do(ctx context.Context, request func() (Answer, error)) (answer Answer, err error) {
	s.mu.Lock()
	if s.gathering == nil {
		s.gathering = &round[Answer]{turn: make(chan struct{}, 1), done: make(chan struct{})}
		if s.running == nil {
			s.gathering.turn <- struct{}{}
		}
	}
	own := s.gathering
	s.mu.Unlock()

	select {
	case <-own.turn:
		s.run(own, request)
	case <-own.done:
	case <-ctx.Done():
		return answer, ctx.Err()
	}
	return own.answer, own.err
}

func (s *Shared[Answer]) run(own *round[Answer], request func() (Answer, error)) {
	s.mu.Lock()
	s.running, s.gathering = own, nil
	s.mu.Unlock()
	own.answer, own.err = request()
	close(own.done)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running = nil; s.gathering != nil {
		s.gathering.turn <- struct{}{}
	}
}
