// Package discovery finds the members of a new cluster, in the two ways that etcd
// has: in DNS, and in a registry that another cluster keeps. Each gives the
// NAME=URL pairs of --initial-cluster.
package discovery

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/srv"
)

// Member is the one that is looking for the others.
type Member struct {
	Name     string
	PeerURLs []url.URL
}

// FromDNS reads the SRV records of a domain. Each is a member, even if its host has no
// address yet: founders that counted differently would found different clusters. The
// records hold no names, so the other members get numbers until they announce their own.
func FromDNS(ctx context.Context, domain, serviceName string, self Member) ([]string, error) {
	records, err := lookUpRecords(ctx, domain, serviceName)
	if err != nil {
		return nil, fmt.Errorf("--discovery-srv: %w", err)
	}
	var pairs []string
	own := 0
	for i, record := range records {
		// Whoever can forge DNS could otherwise be a member without any certificate.
		if record.Scheme == "http" && !slices.ContainsFunc(self.PeerURLs, func(u url.URL) bool { return u.Scheme != "https" }) {
			return nil, fmt.Errorf("--discovery-srv: %s lists %s without TLS, and this member's peer URL is https; "+
				"publish every member under _etcd-server-ssl, or use --initial-cluster", domain, record.Host)
		}
		name := strconv.Itoa(i)
		if slices.ContainsFunc(self.PeerURLs, func(u url.URL) bool { return samePort(ctx, u, record) }) {
			name = self.Name
			own++
		} else if name == self.Name {
			name += "-other"
		}
		pairs = append(pairs, name+"="+record.String())
	}
	switch {
	case own == 0:
		return nil, fmt.Errorf("--discovery-srv: no record of %s leads to this member's --initial-advertise-peer-urls; there are %q", domain, pairs)
	case own > 1 && own < len(pairs):
		return nil, fmt.Errorf("--discovery-srv: %d records of %s lead to this member, and the others would take each for a member; "+
			"give it one peer URL and one record: %q", own, domain, pairs)
	}
	return pairs, nil
}

// lookUpRecords fails unless it knows all the records, and there are some.
func lookUpRecords(ctx context.Context, domain, serviceName string) (records []url.URL, err error) {
	var absent error
	for _, scheme := range []string{"https", "http"} {
		_, found, err := net.DefaultResolver.LookupSRV(ctx, srv.GetSRVService("etcd-server", serviceName, scheme), "tcp", domain)
		if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
			absent = errors.Join(absent, err)
		} else if err != nil {
			return nil, err
		}
		for _, record := range found {
			host := net.JoinHostPort(strings.TrimSuffix(record.Target, "."), strconv.Itoa(int(record.Port)))
			records = append(records, url.URL{Scheme: scheme, Host: host})
		}
	}
	if len(records) == 0 {
		return nil, absent
	}
	return records, nil
}

// samePort reports whether two URLs are known to lead to one listener.
func samePort(ctx context.Context, a, b url.URL) bool {
	if a.Port() != b.Port() {
		return false
	}
	// A host that does not resolve has no address in common with another.
	first, _ := net.DefaultResolver.LookupHost(ctx, a.Hostname())
	second, _ := net.DefaultResolver.LookupHost(ctx, b.Hostname())
	return a.Host == b.Host || slices.ContainsFunc(first, func(address string) bool { return slices.Contains(second, address) })
}
