package gateway

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
)

// bearerProtocol is how a browser, which cannot set headers on a WebSocket, gives
// a token: as the protocols "Bearer" and TOKEN.
const bearerProtocol = "Bearer"

// closeWait is how long a client has to confirm the close. A stop waits for it.
const closeWait = time.Second

func wantsWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

// serveWebSocket makes one call. Each message from the client is a request, and each
// to it a response.
func (g *Gateway) serveWebSocket(w http.ResponseWriter, r *http.Request) {
	if token, found := strings.CutPrefix(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), bearerProtocol+","); found {
		r.Header.Set("Authorization", strings.TrimSpace(token))
	}
	// Access has checked the origin.
	socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{bearerProtocol}, InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered
	}
	socket.SetReadLimit(g.messageLimit)
	ctx, hangUp := context.WithCancel(r.Context())
	defer hangUp()
	defer context.AfterFunc(g.closing, hangUp)()

	requests, received := io.Pipe()
	defer func() { _ = requests.Close() }()
	go func() {
		defer hangUp()
		_ = received.CloseWithError(readMessages(ctx, socket, received, takesStream[canonicalPath(r.URL.Path)]))
	}()

	call := r.Clone(ctx)
	call.Method, call.Body, call.ContentLength = http.MethodPost, requests, -1
	responses := &messageWriter{ctx: ctx, socket: socket, requests: requests, header: http.Header{}}
	g.serveCall(responses, call)
	if len(responses.pending) > 0 {
		_ = socket.Write(ctx, websocket.MessageText, responses.pending) // the close tells of a failure
	}
	_ = requests.Close()
	defer time.AfterFunc(closeWait, hangUp).Stop()
	_ = socket.Close(websocket.StatusNormalClosure, "") // the client may have gone
}

// readMessages runs until the socket closes. A call that takes no stream gets only
// the first message.
func readMessages(ctx context.Context, socket *websocket.Conn, to *io.PipeWriter, stream bool) error {
	for {
		_, message, err := socket.Reader(ctx)
		if err != nil {
			return err
		}
		if _, err := io.Copy(to, message); err != nil {
			// The call takes no more input, but the socket must still be read for its end to be
			// noticed.
			if _, err := io.Copy(io.Discard, message); err != nil {
				return err
			}
		}
		if !stream {
			_ = to.Close()
		}
	}
}

// messageWriter is the http.ResponseWriter that sends each line as a message.
type messageWriter struct {
	ctx      context.Context
	socket   *websocket.Conn
	requests *io.PipeReader
	header   http.Header
	pending  []byte
}

func (m *messageWriter) Header() http.Header { return m.header }

func (*messageWriter) WriteHeader(int) {}

func (*messageWriter) Flush() {}

func (m *messageWriter) Write(p []byte) (int, error) {
	m.pending = append(m.pending, p...)
	// JSON holds no raw newline, and the stubs end each response of a stream with one.
	if line, complete := bytes.CutSuffix(m.pending, []byte("\n")); complete {
		m.pending = nil
		return len(p), m.socket.Write(m.ctx, websocket.MessageText, line)
	}
	return len(p), nil
}

// SetReadDeadline lets [requestBody] interrupt a read. Other deadlines are for uploads over HTTP.
func (m *messageWriter) SetReadDeadline(at time.Time) error {
	if !at.IsZero() && !at.After(time.Now()) {
		return m.requests.Close()
	}
	return nil
}
