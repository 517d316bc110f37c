// Package discovery finds the members of a new cluster, in the two ways that etcd
// has: in DNS, and in a registry that another cluster keeps. Each gives the
// NAME=URL pairs of --initial-cluster.
package discovery

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/srv"
)

// Member is the one that is looking for the others.
type Member struct {
	Name     string
	PeerURLs []url.URL
}

// FromDNS reads the SRV records of a domain. They hold no names, so the other
// members get numbers until they announce their own.
func FromDNS(domain, serviceName string, self Member) ([]string, error) {
	var pairs []string
	var failures error
	listed := false
	// A name that no flag can hold tells this member's records from the others'.
	const marker = ","
	for _, scheme := range []string{"https", "http"} {
		found, err := srv.GetCluster(scheme, srv.GetSRVService("etcd-server", serviceName, scheme), marker, domain, self.PeerURLs)
		failures = errors.Join(failures, err)
		for _, pair := range found {
			name, address, _ := strings.Cut(pair, "=")
			if name == marker {
				name, listed = self.Name, true
			} else if name = strconv.Itoa(len(pairs)); name == self.Name {
				name += "-other"
			}
			pairs = append(pairs, name+"="+address)
		}
	}
	switch {
	case len(pairs) == 0:
		return nil, fmt.Errorf("--discovery-srv: %w", failures)
	case !listed:
		return nil, fmt.Errorf("--discovery-srv: no record of %s leads to this member's --initial-advertise-peer-urls; there are %q", domain, pairs)
	}
	return pairs, nil
}
