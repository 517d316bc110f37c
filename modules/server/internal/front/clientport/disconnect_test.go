package clientport

import (
	"context"
	"crypto/tls"
	"net/url"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestDisconnectClosesTheCallersConnection(t *testing.T) {
	source, client := mutualTLS(t)
	port := openPort(t, Options{TLS: source, URLs: []url.URL{plainURL, tlsURL}})
	admit(port, Disconnect)
	for i, config := range []*tls.Config{nil, client} {
		if err := put(t.Context(), dial(t, addrs(port)[i].String(), config)); status.Code(err) != codes.Unavailable {
			t.Errorf("with TLS %t: %v", config != nil, err)
		}
	}
	Disconnect(context.Background()) // a call from elsewhere is left alone
}
