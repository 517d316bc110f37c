package peer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
)

// maxCalls bounds the calls that one member has running here.
const maxCalls = 8192

// ServeHTTP accepts a link or a stream, and returns when it ends.
func (n *Network) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	other, err := parseHello(r.Header.Get(helloHeader))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if target, err := strconv.ParseUint(r.Header.Get(targetHeader), 16, 64); err == nil && other.Cluster != n.cfg.Self.Cluster {
		n.cfg.History.CalledByOtherCluster(other.Cluster, other.Member, consensus.ID(target), other.History)
	}
	removed := n.cfg.Removed(other.Member)
	if err := n.admit(other, r.Header.Get(targetHeader), removed); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	switch err := n.cfg.History.Admit(other.Member, other.History); {
	case history.IsRefusal(err):
		w.Header().Set(helloHeader, n.hello())
		http.Error(w, err.Error(), http.StatusConflict)
		return
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	case removed:
		// A removal is checked last, because the same ID may be a member in another history.
		http.Error(w, ErrRemoved.Error(), http.StatusGone)
		return
	}

	if number := r.Header.Get(callBackHeader); number != "" {
		n.acceptCallBack(w, other.Member, number)
		return
	}
	var stream Channel
	if name := r.Header.Get(streamHeader); name != "" {
		channel, err := strconv.ParseUint(name, 10, 8)
		if stream = Channel(channel); err != nil || stream == 0 {
			http.Error(w, errNoHandler.Error(), http.StatusServiceUnavailable)
			return
		}
	}
	if err := n.serve(other, stream, func(context.Context) (*wire, error) { return n.upgrade(w, other.Member) }); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// serve is the receiving end of a link, or of a stream if the channel is not zero.
// It returns an error only if it has not called open.
func (n *Network) serve(other Hello, stream Channel, open func(context.Context) (*wire, error)) error {
	var service *service
	var out *outbox
	if stream == 0 {
		out = newOutbox()
	} else {
		if service = n.enter(stream); service != nil {
			defer service.leave()
		}
		if service == nil || service.Stream == nil {
			return errNoHandler
		}
	}
	ctx, done, ok := n.track(other, out)
	if !ok {
		return errors.New("the member is stopping")
	}
	defer done()

	if conn, err := open(ctx); err == nil {
		defer func() { _ = conn.Close() }()
		if service == nil {
			n.serveLink(ctx, other.Member, conn, out)
			return nil
		}
		conn.stall = streamStall
		for _, reason := range []context.Context{ctx, service.ctx} {
			defer context.AfterFunc(reason, func() { _ = conn.Close() })()
		}
		service.Stream(other.Member, conn)
	}
	return nil
}

// admit lets a removed member call any address, so that it learns of its removal.
func (n *Network) admit(other Hello, target string, removed bool) error {
	self := n.cfg.Self
	if err := self.disagreement(other); err != nil {
		return err
	}
	if !removed && (target != self.Member.String() || other.Member == self.Member) {
		return fmt.Errorf("this address belongs to member %s, not %q", self.Member, target)
	}
	return nil
}

func (n *Network) upgrade(w http.ResponseWriter, from consensus.ID) (*wire, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusHTTPVersionNotSupported)
		return nil, err
	}
	if err = conn.SetWriteDeadline(time.Now().Add(linkStall)); err == nil {
		_, err = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n\r\n",
			protocol, helloHeader, n.hello())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return n.newWire(from, conn, buffered.Reader), nil
}

// caller is the receiving end of another member's link.
type caller struct {
	network *Network
	from    consensus.ID
	out     *outbox
	running sync.WaitGroup

	mu      sync.Mutex
	cancels map[callID]context.CancelFunc
}

func (n *Network) serveLink(ctx context.Context, from consensus.ID, conn *wire, out *outbox) {
	c := &caller{network: n, from: from, out: out, cancels: map[callID]context.CancelFunc{}}
	_ = exchange(ctx, conn, c.out, c.receive) // the dialling side reports why a link ended
	c.mu.Lock()
	for _, cancel := range c.cancels {
		cancel()
	}
	c.mu.Unlock()
	c.running.Wait()
}

func (c *caller) receive(f frame) {
	c.network.noteHeard()
	switch f.kind {
	case kindMessage:
		if s := c.network.enter(f.channel); s != nil {
			if s.Message != nil {
				s.Message(c.from, f.payload)
			}
			s.leave()
		}
	case kindCall:
		if err := c.start(f); err != nil {
			c.reply(f.call, nil, err)
		}
	case kindCancel:
		c.finish(f.call)
	case kindPing:
		c.out.put(frame{kind: kindPong, payload: f.payload})
	case kindReply, kindFailure, kindPong: // these travel the other way
	}
}

func (c *caller) start(call frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.cancels) >= maxCalls {
		return errors.New("too many calls are running")
	}
	s := c.network.enter(call.channel)
	if s == nil {
		return errNoHandler
	}
	if s.Call == nil {
		s.leave()
		return errNoHandler
	}
	ctx, cancel := context.WithCancel(s.ctx)
	c.cancels[call.call] = cancel
	c.running.Go(func() {
		defer s.leave()
		defer c.finish(call.call)
		answer, err := s.Call(ctx, c.from, call.payload)
		c.reply(call.call, answer, err)
	})
	return nil
}

func (c *caller) finish(id callID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.cancels[id]; cancel != nil {
		cancel()
		delete(c.cancels, id)
	}
}

func (c *caller) reply(id callID, answer []byte, err error) {
	if err == nil && len(answer) > consensus.MaxMessageSize {
		err = fmt.Errorf("a reply of %d bytes exceeds the limit of %d", len(answer), consensus.MaxMessageSize)
	}
	if err != nil {
		c.out.put(frame{kind: kindFailure, call: id, payload: []byte(err.Error())})
		return
	}
	c.out.put(frame{kind: kindReply, call: id, payload: answer})
}
