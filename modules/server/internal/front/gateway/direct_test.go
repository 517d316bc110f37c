package gateway

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/metadata"
)

func TestADirectCallIsAnsweredAsOneOverTheConnection(t *testing.T) {
	direct, piped := newFixture(t, Options{}).admit(), newFixture(t, Options{}).admitTo(nil)
	for _, c := range []struct{ path, header, value, body string }{
		{"kv/range", "Accept", "*/*", `{"min_mod_revision":5}`},
		{"kv/range", "TE", "trailers", `{}`},
		{"kv/range", "Grpc-Timeout", "1n", `{}`},
		{"kv/range", "Accept", "*/*", `{"key":"` + strings.Repeat("a", 800<<10) + `"}`},
		{"kv/put", "Authorization", "good", `{}`},
		{"kv/put", "Grpc-Metadata-Token", "good", `{}`},
		{"kv/put", "Authorization", "bad", `{}`},
		{"kv/compaction", "Accept", "*/*", `{}`},
		{"lease/keepalive", "Accept", "*/*", ``},
		{"lease/keepalive", "Accept", "*/*", `{"ID":3}{"ID":4}`},
		{"lease/keepalive", "Accept", "*/*", `{"ID":14}`},
		{"lease/keepalive", "Accept", "*/*", `{"ID":3}{"ID":14}`},
		{"kv/deleterange", "Accept", "*/*", `{}`},
	} {
		answer := func(f *fixture) []any {
			request := must(http.NewRequest(http.MethodPost, f.URL+"/v3/"+c.path, strings.NewReader(c.body)))
			request.Header.Set(c.header, c.value)
			response := must(f.Client().Do(request))
			defer func() { _ = response.Body.Close() }()
			response.Header.Del("Date")
			return []any{response.Status, response.Header, response.TransferEncoding, string(must(io.ReadAll(response.Body))), response.Trailer}
		}
		if got, want := answer(direct), answer(piped); !reflect.DeepEqual(got, want) {
			t.Errorf("%s with %s: got %v, want %v", c.path, c.header, got, want)
		}
	}
}

// endless answers no call until its context ends.
type endless struct {
	Direct
	ended chan<- struct{}
}

func (e endless) Call(ctx context.Context, _ string, _, _ any) (metadata.MD, error) {
	<-ctx.Done()
	e.ended <- struct{}{}
	return nil, ctx.Err()
}

func TestADirectCallEndsWithItsClientOrTheGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ended := &fixture{gateway: must(New(Options{}))}, make(chan struct{}, 2)
		f.admitTo(endless{ended: ended})
		leaving, leave := context.WithCancel(t.Context())
		for _, ctx := range []context.Context{leaving, t.Context()} {
			go f.gateway.serve(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/v3/kv/range", nil))
		}
		synctest.Wait()
		leave()
		if synctest.Wait(); len(ended) != 1 {
			t.Errorf("%d calls ended when one client left", len(ended))
		}
		if err := f.gateway.Close(); err != nil || len(ended) != 2 {
			t.Errorf("Close returned %v when %d calls had ended", err, len(ended))
		}
	})
}
