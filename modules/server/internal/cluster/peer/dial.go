package peer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// Route is where [Network.ServeHTTP] must be mounted on the peer port.
const Route = "/rung/peer"

const (
	protocol     = "rung-peer"
	helloHeader  = "Rung-Hello"
	targetHeader = "Rung-Target"
	// streamHeader names the channel of a stream; a link has none.
	streamHeader = "Rung-Stream"

	dialTimeout    = 3 * time.Second
	maxRefusalSize = 4 << 10
)

// refusalError is a member's reason for turning a connection down.
type refusalError string

func (r refusalError) Error() string { return string(r) }

// dial connects to a member. A zero channel asks for a link, any other for a stream.
func (n *Network) dial(ctx context.Context, to consensus.ID, urls []string, stream Channel) (*wire, error) {
	header := http.Header{}
	if stream != 0 {
		header.Set(streamHeader, strconv.Itoa(int(stream)))
	}
	w, err := n.dialAny(ctx, to, urls, header)
	if errors.Is(err, errNoTLS) {
		if back, called := n.askCallBack(ctx, to, stream); called {
			w, err = back, nil
		}
	}
	if err == nil && stream != 0 {
		w.stall = streamStall
	}
	return w, err
}

// dialAny connects at the first of a member's URLs that answers.
func (n *Network) dialAny(ctx context.Context, to consensus.ID, urls []string, header http.Header) (*wire, error) {
	failures := []error{}
	for _, address := range urls {
		w, err := n.dialURL(ctx, to, address, header)
		if err == nil {
			return w, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", address, err))
	}
	if len(failures) == 0 {
		return nil, errors.New("no peer URL is known")
	}
	return nil, errors.Join(failures...)
}

func (n *Network) dialURL(ctx context.Context, to consensus.ID, address string, header http.Header) (*wire, error) {
	target, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := n.cfg.Dial(ctx, target)
	if err != nil {
		return nil, err
	}

	early := bufio.NewReader(conn)
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", protocol)
	header.Set(helloHeader, n.hello())
	header.Set(targetHeader, to.String())
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = n.handshake(conn, early, &http.Request{Method: http.MethodGet, URL: &url.URL{Host: target.Host, Path: Route}, Header: header})
	if !keep() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return n.newWire(to, conn, early), nil
}

func (n *Network) handshake(conn io.Writer, early *bufio.Reader, request *http.Request) error {
	if err := request.Write(conn); err != nil {
		return err
	}
	response, err := http.ReadResponse(early, request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()

	switch response.StatusCode {
	case http.StatusSwitchingProtocols:
		other, err := parseHello(response.Header.Get(helloHeader))
		if err != nil {
			return err
		}
		if err := n.cfg.Self.disagreement(other); err != nil {
			return err
		}
		return n.cfg.History.AdmittedBy(other.Member, other.History)
	case http.StatusGone:
		return ErrRemoved
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalSize))
	if response.StatusCode == http.StatusConflict {
		// Only a refusal for a different history comes with a Hello.
		if other, err := parseHello(response.Header.Get(helloHeader)); err == nil {
			n.cfg.History.RefusedBy(other.Member, other.History)
		}
		return refusalError(strings.TrimSpace(string(reason)))
	}
	return fmt.Errorf("answered %s: %s", response.Status, strings.TrimSpace(string(reason)))
}
