package objectstore

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const (
	// stallTime is how long a call may go with no byte sent or received.
	stallTime = 15 * time.Second
	// connectTime bounds a connection that net/http goes on making after its call has ended.
	connectTime = 2 * stallTime
	// idleTime is shorter than the 20 s or so after which Amazon closes a connection.
	idleTime = 15 * time.Second
	// askFirstBytes is the size from which a body waits for the store's consent. A store that
	// refuses one half-way closes the connection, and its reason may be lost.
	askFirstBytes  = 256 << 10
	maxBundleBytes = 4 << 20
)

// network makes a store's HTTP connections. Those that are direct never use a proxy.
type network struct{ proxied, direct transport }

func newNetwork(on host.Host, env variables) (*network, error) {
	direct := &http.Transport{
		DialContext: func(ctx context.Context, kind, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, connectTime)
			defer cancel()
			return on.Dial(ctx, kind, address)
		},
		TLSClientConfig:       &tls.Config{MinVersion: tls.VersionTLS12, Time: on.Now},
		TLSHandshakeTimeout:   connectTime,
		IdleConnTimeout:       idleTime,
		MaxIdleConnsPerHost:   32,
		ExpectContinueTimeout: time.Second,
		DisableCompression:    true,
	}
	if bundle := env.get("AWS_CA_BUNDLE"); bundle != "" {
		authorities, err := limit.ReadFile(bundle, maxBundleBytes)
		if err != nil {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
		}
		direct.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !direct.TLSClientConfig.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %q holds no certificate in PEM form", bundle)
		}
	}
	proxyFor := (&httpproxy.Config{
		HTTPProxy: env.get("HTTP_PROXY", "http_proxy"), HTTPSProxy: env.get("HTTPS_PROXY", "https_proxy"), NoProxy: env.get("NO_PROXY", "no_proxy"),
	}).ProxyFunc()
	proxied := direct.Clone()
	proxied.Proxy = func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) }
	proxied.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
		if answer.StatusCode != http.StatusOK {
			return cause("the proxy refuses to connect, with " + describeStatus(answer.StatusCode))
		}
		return nil
	}
	return &network{transport{proxied}, transport{direct}}, nil
}

// close also ends the connections that are still being made.
func (n *network) close() {
	n.proxied.CloseIdleConnections()
	n.direct.CloseIdleConnections()
}

type stallTimerKey struct{}

// watchProgress returns a context that ends with errStalled once its requests move no bytes.
func watchProgress(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(stallTime, func() { cancel(errStalled) })
	return context.WithValue(ctx, stallTimerKey{}, timer), func() {
		cancel(nil)
		timer.Stop()
	}
}

func noteProgress(ctx context.Context) {
	if timer, ok := ctx.Value(stallTimerKey{}).(*time.Timer); ok && ctx.Err() == nil {
		timer.Reset(stallTime)
	}
}

// transport tells [watchProgress] of the bytes that move.
type transport struct{ *http.Transport }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if request.ContentLength > 0 {
		request = request.Clone(ctx)
		// To repeat a batch of deletes, the library rewinds a body that net/http may still be reading.
		if request.Method == http.MethodPost {
			body, err := io.ReadAll(request.Body)
			if err := errors.Join(err, request.Body.Close()); err != nil {
				return nil, err
			}
			request.Body = io.NopCloser(bytes.NewReader(body))
		}
		request.Body = watchedBody{request.Body, ctx}
		if request.ContentLength >= askFirstBytes {
			request.Header.Set("Expect", "100-continue")
		}
	}
	answer, err := t.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// The library would take a web page for an empty list.
	if answer.StatusCode == http.StatusOK && request.URL.RawQuery != "" && strings.HasPrefix(answer.Header.Get("Content-Type"), "text/html") {
		_ = answer.Body.Close()
		return nil, errNotS3
	}
	noteProgress(ctx)
	answer.Body = watchedBody{answer.Body, ctx}
	return answer, nil
}

type watchedBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b watchedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if n > 0 {
		noteProgress(b.ctx)
	}
	return n, err
}
