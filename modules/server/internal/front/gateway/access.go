package gateway

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Access is the policy for browsers, which call any address that a page names.
type Access struct {
	// Origins is --cors: the sites whose pages may make requests, or "*" for all.
	Origins []string
	// Hosts is --host-whitelist, which allows every name if it is empty or holds "*".
	// It guards against DNS rebinding, which TLS rules out, so it applies only to
	// plain connections.
	Hosts []string
}

// Guard applies the policy before next, which should hold every HTTP route.
func (a Access) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if r.TLS == nil && len(a.Hosts) > 0 && !slices.Contains(a.Hosts, "*") && !containsFold(a.Hosts, host) {
			message := fmt.Sprintf("the host name %q is not allowed; use another, use TLS, or add it to --host-whitelist", host)
			http.Error(w, message, http.StatusMisdirectedRequest)
			return
		}
		if slices.Contains(a.Origins, "*") {
			allowOrigin(w.Header(), "*")
		} else {
			w.Header().Add("Vary", "Origin")
			// Withholding the CORS headers would not do: a browser sends a plain POST, and
			// opens a WebSocket, without asking first. It names the origin in both.
			switch origin := r.Header.Get("Origin"); {
			case origin == "":
			case containsFold(a.Origins, origin):
				allowOrigin(w.Header(), origin)
			case !sameOrigin(origin, r) || r.TLS == nil && a.mayBeRebound(host):
				http.Error(w, fmt.Sprintf("the origin %q is not allowed; add it to --cors", origin), http.StatusForbidden)
				return
			}
		}
		if r.Method != http.MethodOptions {
			next.ServeHTTP(w, r)
		}
	})
}

// sameOrigin reports whether an origin is the address that was called. Some
// WebSocket libraries send that, although they are no browsers.
func sameOrigin(origin string, r *http.Request) bool {
	return strings.EqualFold(origin, "https://"+r.Host) || r.TLS == nil && strings.EqualFold(origin, "http://"+r.Host)
}

// mayBeRebound reports whether a host name could belong to another site, which has
// served a page under it and then pointed it at this member.
func (a Access) mayBeRebound(host string) bool {
	_, notAddress := netip.ParseAddr(host)
	return notAddress != nil && !strings.EqualFold(host, "localhost") && !containsFold(a.Hosts, host)
}

func allowOrigin(header http.Header, origin string) {
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Allow-Methods", "POST, GET, OPTIONS, PUT, DELETE")
	header.Set("Access-Control-Allow-Headers", "accept, content-type, authorization")
}

func containsFold(list []string, name string) bool {
	return slices.ContainsFunc(list, func(entry string) bool { return strings.EqualFold(entry, name) })
}
