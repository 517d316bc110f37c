package peer

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
)

// socket takes at most room bytes without waiting.
type socket struct {
	bytes.Buffer
	room int
}

func (s *socket) writeNow(p []byte) int {
	n, _ := s.Write(p[:min(len(p), s.room)])
	s.room -= n
	return n
}

func TestFramesStayWholeAndInOrderHoweverMuchLeavesAtOnce(t *testing.T) {
	for room := range 3 * (frameHeaderSize + 1) {
		synctest.Test(t, func(t *testing.T) {
			out, conn := newOutbox(), &socket{room: room}
			ctx, stop := context.WithCancel(t.Context())
			go func() { _ = out.drain(ctx, conn) }()
			synctest.Wait()
			var want []byte
			for n := range byte(3) {
				f := frame{kind: kindMessage, payload: []byte{n}}
				out.put(f)
				want = f.appendTo(want)
			}
			stop()
			synctest.Wait()
			if !bytes.Equal(conn.Bytes(), want) || conn.room != 0 {
				t.Errorf("with room for %d bytes, %d were left and %x was written", room, conn.room, conn.Bytes())
			}
		})
	}
}
