package peer

import (
	"context"
	"net/http"
	"strconv"

	"github.com/rungkv/rung/modules/core/consensus"
)

// While a cluster moves to TLS, a member that has no certificate yet cannot dial one
// that has moved, which can still dial it. So it sends a call frame back along the
// other's link. The other then dials with the call's number in callBackHeader, and
// after the handshake the two swap roles.
const (
	callBackHeader = "Rung-Call-Back"
	// maxCallBacks bounds the connections that one link makes on request.
	maxCallBacks = 16
)

// awaited is a connection that another member has been asked for.
type awaited struct {
	from    consensus.ID
	arrived chan *wire
	over    <-chan struct{}
}

// askCallBack gets a link or a stream from a member that has a link to this one.
func (n *Network) askCallBack(ctx context.Context, from consensus.ID, stream Channel) (_ *wire, called bool) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	wanted, asked := awaited{from: from, arrived: make(chan *wire), over: ctx.Done()}, false

	n.mu.Lock()
	n.lastCallBack++
	id := n.lastCallBack
	n.callBacks[id] = wanted
	for in := range n.inbound {
		// A link of the member's last run may linger beside the live one.
		if in.from == from && in.out != nil && in.out.put(frame{kind: kindCall, channel: stream, call: id}) {
			asked = true
		}
	}
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.callBacks, id)
	}()
	if !asked {
		return nil, false
	}

	select {
	case conn := <-wanted.arrived:
		return conn, true
	case <-ctx.Done():
		return nil, false
	}
}

// acceptCallBack hands an admitted member's connection to the dial that waits for it.
func (n *Network) acceptCallBack(w http.ResponseWriter, from consensus.ID, number string) {
	id, _ := strconv.ParseUint(number, 10, 64)
	n.mu.RLock()
	wanted := n.callBacks[callID(id)]
	n.mu.RUnlock()
	if wanted.from != from {
		http.Error(w, "no such call is awaited", http.StatusServiceUnavailable)
		return
	}
	conn, err := n.upgrade(w, from)
	if err != nil {
		return
	}
	select {
	case wanted.arrived <- conn:
	case <-wanted.over:
		_ = conn.Close()
	}
}

// callBack dials a member at its request, and serves the connection as if that member had dialled.
func (l *link) callBack(request frame) {
	select {
	case l.callingBack <- struct{}{}:
	default:
		return
	}
	n := l.network
	n.tasks.Go(func() {
		defer func() { <-l.callingBack }()
		// The member that asked reports a failure, and asks again.
		_ = n.serve(Hello{Member: l.to}, request.channel, func(ctx context.Context) (*wire, error) {
			return n.dialAny(ctx, l.to, *l.urls.Load(), http.Header{callBackHeader: {strconv.FormatUint(uint64(request.call), 10)}})
		})
	})
}
