package gateway

import (
	"net/http"
	"strings"
	"testing"
)

func TestLargeBodiesAreRefusedWhileOthersFillTheMemory(t *testing.T) {
	f := newFixture(t, Options{MaxRequestBytes: 1 << 20}).admit()
	large := `{"key":"` + strings.Repeat("a", 16<<10) + `"}`
	expect := func(body string, want int) {
		t.Helper()
		if got, answer := f.call(http.MethodPost, "/v3/kv/range", "", body); got != want {
			t.Errorf("a body of %d bytes got %d %s, want %d", len(body), got, answer, want)
		}
	}
	f.gateway.bodies.Force(maxBodyBytes)
	expect(large, http.StatusTooManyRequests)
	expect(`{}`, http.StatusOK)
	f.gateway.bodies.Release(maxBodyBytes)
	expect(large, http.StatusOK)
	f.Close() // waits for the handlers
	if used := f.gateway.bodies.Used(); used != 0 {
		t.Errorf("%d bytes are still counted", used)
	}
}
