package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Access is the policy for browsers on the client port. A list that is empty or
// holds "*" allows everything.
type Access struct {
	// Origins is --cors.
	Origins []string
	// Hosts is --host-whitelist. It guards against DNS rebinding, which TLS rules
	// out, so it applies only to plain connections.
	Hosts []string
}

// Guard applies the policy before next, which should hold every HTTP route.
func (a Access) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if r.TLS == nil && !allowsAll(a.Hosts) && !containsFold(a.Hosts, host) {
			message := fmt.Sprintf("the host name %q is not allowed; use another, use TLS, or add it to --host-whitelist", host)
			http.Error(w, message, http.StatusMisdirectedRequest)
			return
		}
		if allowsAll(a.Origins) {
			allowOrigin(w.Header(), "*")
		} else {
			w.Header().Add("Vary", "Origin")
			if origin := r.Header.Get("Origin"); containsFold(a.Origins, origin) {
				allowOrigin(w.Header(), origin)
			} else if origin != "" && wantsWebSocket(r) { // to which browsers do not apply CORS
				http.Error(w, fmt.Sprintf("the origin %q is not allowed; add it to --cors", origin), http.StatusForbidden)
				return
			}
		}
		if r.Method != http.MethodOptions {
			next.ServeHTTP(w, r)
		}
	})
}

func allowOrigin(header http.Header, origin string) {
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Allow-Methods", "POST, GET, OPTIONS, PUT, DELETE")
	header.Set("Access-Control-Allow-Headers", "accept, content-type, authorization")
}

func allowsAll(list []string) bool { return len(list) == 0 || slices.Contains(list, "*") }

func containsFold(list []string, name string) bool {
	return slices.ContainsFunc(list, func(entry string) bool { return strings.EqualFold(entry, name) })
}
