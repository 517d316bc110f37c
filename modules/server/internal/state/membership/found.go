package membership

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net" //nolint:depguard // only SplitHostPort, which parses text
	"net/url"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// Founder is one name in --initial-cluster.
type Founder struct {
	Name     string
	PeerURLs []string
	// ID is zero, unless the member keeps the one that it has in etcd.
	ID consensus.ID
}

// Found writes the first state of a cluster. Founders that are given the same
// token and members, in any order, write the same bytes.
func Found(b backend.Batch, token string, founders []Founder) (*State, error) {
	s, err := Founding(token, founders)
	if err != nil {
		return nil, err
	}
	return s, write(b, s)
}

// Founding returns the state that [Found] would write.
func Founding(token string, founders []Founder) (*State, error) {
	if len(founders) == 0 {
		return nil, errors.New("the initial cluster is empty")
	}
	s := &State{}
	for _, f := range founders {
		urls, err := NormalizeURLs(f.PeerURLs)
		if err != nil {
			return nil, fmt.Errorf("initial cluster, member %q: %w", f.Name, err)
		}
		if _, taken := s.Named(f.Name); taken || f.Name == "" {
			return nil, fmt.Errorf("initial cluster: the name %q is empty or used twice", f.Name)
		}
		m := Member{Name: f.Name, PeerURLs: urls}
		if s.sharesURL(m) {
			return nil, fmt.Errorf("initial cluster: member %q shares a peer URL with another", f.Name)
		}
		m.ID = cmp.Or(f.ID, consensus.ID(digest("member", token, urls)))
		s.put(m)
	}
	var ids []string
	for _, m := range s.Members {
		ids = append(ids, m.ID.String())
	}
	s.ClusterID = digest("cluster", token, ids)
	s.Version = version.Bootstrap(s.Voters()...)
	return s, nil
}

// digest derives an ID, which is never zero and is the same in every release.
func digest(kind, token string, parts []string) uint64 {
	sum := sha256.Sum256([]byte(kind + "\x00" + token + "\x00" + strings.Join(parts, "\x00")))
	return max(binary.BigEndian.Uint64(sum[:]), 1)
}

// NormalizeURLs checks a member's peer URLs, and returns them sorted.
func NormalizeURLs(texts []string) ([]string, error) {
	if len(texts) == 0 {
		return nil, errors.New("no URL is given")
	}
	urls := make([]string, len(texts))
	for i, text := range texts {
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		if !slices.Contains([]string{"http", "https", "unix", "unixs"}, u.Scheme) {
			return nil, fmt.Errorf("URL %q must start with http, https, unix or unixs", text)
		}
		if !strings.HasPrefix(u.Scheme, "unix") {
			if _, _, err := net.SplitHostPort(u.Host); err != nil || u.Path != "" {
				return nil, fmt.Errorf("URL %q must have a host and a port, and no path", text)
			}
		}
		urls[i] = u.String()
	}
	slices.Sort(urls)
	return slices.Compact(urls), nil
}

// ResetVersion sets the cluster version of a stopped member, and forgets every
// announcement, promise, hold and downgrade. The round is that of the migration's
// mark, so members that may exchange Raft traffic agree on the result, wherever
// each stopped and however often it was reset.
func ResetVersion(b backend.Batch, target version.Version, round uint64) error {
	s, err := Read(b)
	if err != nil {
		return err
	}
	s.Generation, s.Version = round, s.Version.Reset(target)
	return write(b, s)
}
