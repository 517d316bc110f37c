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
)

func TestADirectCallIsAnsweredAsOneOverTheConnection(t *testing.T) {
	direct, piped := newFixture(t, Options{}).admit(), newFixture(t, Options{}).admitTo(nil)
	for _, c := range []struct{ path, header, value, body string }{
		{"range", "Accept", "*/*", `{"min_mod_revision":5}`},
		{"range", "TE", "trailers", `{}`},
		{"range", "Grpc-Timeout", "1n", `{}`},
		{"range", "Accept", "*/*", `{"key":"` + strings.Repeat("a", 800<<10) + `"}`},
		{"put", "Authorization", "good", `{}`},
		{"put", "Grpc-Metadata-Token", "good", `{}`},
		{"put", "Authorization", "bad", `{}`},
		{"compaction", "Accept", "*/*", `{}`},
		{"deleterange", "Accept", "*/*", `{}`},
	} {
		answer := func(f *fixture) []any {
			request := must(http.NewRequest(http.MethodPost, f.URL+"/v3/kv/"+c.path, strings.NewReader(c.body)))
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

func TestADirectCallEndsWithItsClientOrTheGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ended := &fixture{gateway: must(New(Options{}))}, make(chan struct{}, 2)
		f.admitTo(func(ctx context.Context, _ string, _, _ any) error {
			<-ctx.Done()
			ended <- struct{}{}
			return ctx.Err()
		})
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
