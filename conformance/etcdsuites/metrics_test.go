package etcdsuites

import (
	"io"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestMetrics requires each of etcd's families to be Rung's too, with the same type, or
// in the manual's list of those that are absent.
func TestMetrics(t *testing.T) {
	manual, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	_, absent, _ := strings.Cut(string(manual), "are absent")
	absent, _, _ = strings.Cut(absent, "\n- ")
	patterns := regexp.MustCompile(`etcd_[a-z_]+\*?`).FindAllString(absent, -1)

	etcd, rung := families(t, built(t, "control", "3.7", "etcd")), families(t, built(t, "releases", "3.7", "rung"))
	shared := 0
	for name, kind := range etcd {
		listed := slices.ContainsFunc(patterns, func(pattern string) bool {
			matched, _ := path.Match(pattern, name)
			return matched
		})
		if listed {
			assert.NotContains(t, rung, name, "it is listed as absent")
		} else if assert.Equal(t, kind, rung[name], name) {
			shared++
		}
	}
	t.Logf("Rung has %d of etcd's %d families", shared, len(etcd))
}

// families returns the types of a server's own families, once it has been used.
func families(t *testing.T, server string) map[string]string {
	at := place(t)
	call := func(method, route, body string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, at["listen-client-urls"]+route, strings.NewReader(body))
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer func() { _ = response.Body.Close() }()
		answer, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(answer)
	}
	kinds := map[string]string{}
	expectReady(t, withFlags(t, server, at), func() {
		call(http.MethodPost, "/v3/kv/put", `{"key":"aw=="}`)
		call(http.MethodPost, "/v3/kv/range", `{"key":"aw=="}`)
		call(http.MethodGet, "/readyz", "")
		for _, match := range regexp.MustCompile(`# TYPE ((?:etcd|grpc|os|promhttp)_\w+) (\w+)`).FindAllStringSubmatch(call(http.MethodGet, "/metrics", ""), -1) {
			kinds[match[1]] = match[2]
		}
	})
	require.NotEmpty(t, kinds)
	return kinds
}
