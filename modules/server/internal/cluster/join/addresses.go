package join

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

const lookupTimeout = 2 * time.Second

// sameAddresses reports whether two lists of URLs lead to the same places, however
// they spell them. A name that does not resolve equals only itself.
func sameAddresses(ctx context.Context, these, those []string) bool {
	within := func(some, others []string) bool {
		return !slices.ContainsFunc(some, func(a string) bool {
			return !slices.ContainsFunc(others, func(b string) bool { return sameAddress(ctx, a, b) })
		})
	}
	return within(these, those) && within(those, these)
}

func sameAddress(ctx context.Context, a, b string) bool {
	first, errFirst := url.Parse(a)
	second, errSecond := url.Parse(b)
	if a == b || errFirst != nil || errSecond != nil || first.Scheme != "http" && first.Scheme != "https" {
		return a == b
	}
	if first.Scheme != second.Scheme || first.Port() != second.Port() {
		return false
	}
	others := resolve(ctx, second.Hostname())
	return slices.ContainsFunc(resolve(ctx, first.Hostname()), func(ip netip.Addr) bool { return slices.Contains(others, ip) })
}

func resolve(ctx context.Context, host string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	return ips
}
