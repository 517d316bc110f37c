package clientport

import (
	"context"
	"crypto/tls"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig/tlstest"
)

func TestAClientMovesToItsNewCertificateAndLosesNoCall(t *testing.T) {
	// With both protocols on offer, net/http serves the connection.
	for _, protocols := range [][]string{{"h2"}, {"h2", "http/1.1"}} {
		t.Run(protocols[len(protocols)-1], func(t *testing.T) {
			t.Parallel()
			ca := tlstest.NewAuthority(t)
			server, old, renewed := ca.Issue("server", "127.0.0.1"), ca.Issue("old"), ca.Issue("renewed")
			list := filepath.Join(t.TempDir(), "crl")
			revoke := func(identities ...tlstest.Identity) {
				if err := os.WriteFile(list, ca.Revoke(identities...), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			revoke()
			source := must(tlsconfig.ForClients(tlsconfig.Settings{
				CertFile: server.CertFile, KeyFile: server.KeyFile, TrustedCAFile: ca.CertFile, CRLFile: list,
			}, nil, quiet))
			var tasks sync.WaitGroup
			t.Cleanup(tasks.Wait)
			tasks.Go(func() { source.Run(t.Context()) })
			port := openPort(t, Options{TLS: source, URLs: []url.URL{tlsURL}})
			var moved atomic.Bool
			admit(port, func(ctx context.Context) {
				caller, _ := peer.FromContext(ctx)
				if info, _ := caller.AuthInfo.(credentials.TLSInfo); info.State.PeerCertificates[0].Equal(renewed.Pair.Leaf) {
					moved.Store(true)
				}
			})

			var shown atomic.Pointer[tls.Certificate]
			shown.Store(&old.Pair)
			config := ca.ClientConfig()
			config.NextProtos = protocols
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return shown.Load(), nil }
			conn := dial(t, addrs(port)[0].String(), config)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			for calls := 0; !moved.Load(); calls++ {
				if err := put(ctx, conn); err != nil {
					t.Fatalf("call %d: %v", calls, err)
				}
				if calls == 0 {
					shown.Store(&renewed.Pair)
					revoke(old)
				}
			}
		})
	}
}

func FuzzGoAwayComesOnlyBetweenFrames(f *testing.F) {
	f.Add([]byte("a payload"), uint8(1))
	f.Add([]byte{}, uint8(4))
	f.Fuzz(func(t *testing.T, payload []byte, step uint8) {
		payload = payload[:min(len(payload), maxFrameSize)]
		var position framePosition
		if position.takesGoAway() {
			t.Fatal("GOAWAY may come before SETTINGS")
		}
		for i, frame := range []struct {
			kind, flags byte
			takes       bool
		}{{4, 0, true}, {headersFrame, 0, false}, {continuationFrame, endHeadersFlag, true}, {0, 0, true}, {goAwayFrame, 0, false}, {0, 0, false}} {
			left := slices.Concat([]byte{0, byte(len(payload) >> 8), byte(len(payload)), frame.kind, frame.flags, 0, 0, 0, 1}, payload)
			for len(left) > 0 {
				n := min(len(left), int(step)+1)
				position.advance(left[:n])
				if left = left[n:]; position.takesGoAway() != (frame.takes && len(left) == 0) {
					t.Fatalf("frame %d, with %d bytes to come: %+v", i, len(left), position)
				}
			}
		}
	})
}
