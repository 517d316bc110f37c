package source

import (
	"context"
	"errors"
	"math"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

// Member makes calls to one of the source's URLs, each of them within the
// configured timeout. It logs in by itself. The methods that return another Member
// share its connection.
type Member struct {
	*link
	// logins returns those to try, in order.
	logins func() []*login
	// guard, if not nil, has to pass before each request.
	guard func(context.Context) error
}

// link is the connection to one URL.
type link struct {
	URL string

	cfg  Config
	conn *grpc.ClientConn
	http *http.Client
	// dials tells one TCP connection from the next.
	dials atomic.Uint64
	// fragments says that a watch response has been too large for one message.
	fragments atomic.Bool

	operator *login
	worked   atomic.Pointer[login]
	mu       sync.Mutex
	byUser   map[string]*login
}

func newMember(u url.URL, cfg Config) (_ *Member, err error) {
	l := &link{URL: u.String(), cfg: cfg, operator: newLogin(cfg.User, cfg.Password), byUser: map[string]*login{}}
	security, web := insecure.NewCredentials(), &http.Transport{DisableKeepAlives: true, DialContext: cfg.Dial}
	if u.Scheme == "https" {
		security, web.TLSClientConfig = credentials.NewTLS(cfg.TLS.Client(u.Hostname())), cfg.TLS.Client(u.Hostname())
	}
	l.http = &http.Client{Transport: web, Timeout: cfg.Timeout}
	l.conn, err = grpc.NewClient("passthrough:///"+u.Host,
		grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			l.dials.Add(1)
			return cfg.Dial(ctx, "tcp", address)
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		// etcd drops a client that pings more often than every five seconds.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 10 * time.Second,
		}))
	return &Member{link: l, logins: l.rootLogins}, err
}

// Guarded returns a member that sends a request only if guard has just passed, after
// any that m has.
func (m *Member) Guarded(guard func(context.Context) error) *Member {
	return &Member{link: m.link, logins: m.logins, guard: func(ctx context.Context) error {
		if m.guard != nil {
			if err := m.guard(ctx); err != nil {
				return err
			}
		}
		return guard(ctx)
	}}
}

// Invoke implements [grpc.ClientConnInterface].
func (m *Member) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.Timeout)
	defer cancel()
	return m.loggedIn(ctx, method, func(ctx context.Context) error { return m.conn.Invoke(ctx, method, request, reply, options...) })
}

// NewStream implements [grpc.ClientConnInterface]. It always fails, because a stream
// learns too late that its login was refused. Each kind has a method of its own.
func (m *Member) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

// Explain words an error of the source's, or of this cluster's, without gRPC's framing.
func Explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded {
		return "a request to the source, or to this cluster's log, got no answer in time"
	}
	if s, is := err.(interface{ GRPCStatus() *status.Status }); is {
		return s.GRPCStatus().Message()
	}
	return err.Error()
}
