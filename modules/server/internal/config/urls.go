package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

func urls(field *URLs) value {
	v := listOf(field, parseURL)
	v.kind = "URLs"
	set := v.set
	v.set = func(text string) error {
		err := set(text)
		*field = field.distinct()
		return err
	}
	return v
}

// distinct leaves out repeats, as a template makes them when two addresses are one.
func (urls URLs) distinct() (kept URLs) {
	seen := map[url.URL]bool{}
	for _, u := range urls {
		if !seen[u] || isAnyPort(u) {
			kept = append(kept, u)
		}
		seen[u] = true
	}
	return kept
}

// onLocalhost returns the URLs with localhost in place of each wildcard.
func (urls URLs) onLocalhost() URLs {
	local := slices.Clone(urls)
	for i, u := range local {
		if isWildcard(u) {
			local[i].Host = net.JoinHostPort("localhost", u.Port())
		}
	}
	return local.distinct()
}

func parseURL(text string) (url.URL, error) {
	if strings.Contains(text, "@") && !strings.HasPrefix(text, "unix") {
		return url.URL{}, errors.New("a URL must not hold a user or password")
	}
	u, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"http", "https", "unix", "unixs"}, u.Scheme) {
		return url.URL{}, fmt.Errorf("%q is not a URL like http://10.0.0.1:2379; the scheme is http, https, unix or unixs, and commas separate URLs", text)
	}
	if isSocket(*u) {
		if u.Host+u.Path == "" {
			return url.URL{}, fmt.Errorf("%q names no socket; write it like unix:///run/rung.sock", text)
		}
		return *u, nil
	}
	if _, err := strconv.ParseUint(u.Port(), 10, 16); err != nil {
		return url.URL{}, fmt.Errorf("%q needs a port up to 65535, as in http://10.0.0.1:2379", text)
	}
	if strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return url.URL{}, fmt.Errorf("%q must end after the port", text)
	}
	return url.URL{Scheme: u.Scheme, Host: u.Host}, nil
}

func members(field *[]Member) value {
	v := parsed(field, "list", parseMembers)
	v.isList = true
	return v
}

func parseMembers(text string) ([]Member, error) {
	var cluster []Member
	owners := map[url.URL]string{}
	for i, pair := range splitList(text) {
		name, address, _ := strings.Cut(pair, "=")
		name, address = strings.TrimSpace(name), strings.TrimSpace(address)
		if address == "" {
			return nil, fmt.Errorf("entry %d is not NAME=URL, as in a=http://10.0.0.1:2380", i+1)
		}
		u, err := parseURL(address)
		if err != nil {
			return nil, err
		}
		if owner, taken := owners[u]; taken {
			return nil, fmt.Errorf("%s is listed for %q and again for %q; each URL belongs to one member", address, owner, name)
		}
		owners[u] = name
		at := indexOfMember(cluster, name)
		if at < 0 || name == "" {
			at, cluster = len(cluster), append(cluster, Member{Name: name})
		}
		cluster[at].PeerURLs = append(cluster[at].PeerURLs, u)
	}
	return cluster, nil
}

func indexOfMember(cluster []Member, name string) int {
	return slices.IndexFunc(cluster, func(m Member) bool { return m.Name == name })
}

func isSocket(u url.URL) bool { return u.Scheme == "unix" || u.Scheme == "unixs" }

func isAnyPort(u url.URL) bool { return !isSocket(u) && u.Port() == "0" }

func isSecure(u url.URL) bool { return u.Scheme == "https" || u.Scheme == "unixs" }

func isPlain(u url.URL) bool { return !isSecure(u) }

// isWildcard reports whether u stands for all of the machine's addresses.
func isWildcard(u url.URL) bool {
	return !isSocket(u) && (u.Hostname() == "" || net.ParseIP(u.Hostname()).IsUnspecified())
}

func (urls URLs) find(match func(url.URL) bool) (string, bool) {
	if i := slices.IndexFunc(urls, match); i >= 0 {
		return urls[i].String(), true
	}
	return "", false
}

// mayBeSame reports whether two URLs can be one address. Names are not resolved,
// so a name may be any host.
func mayBeSame(a, b url.URL) bool {
	if isSocket(a) || isSocket(b) {
		return a == b
	}
	first, second := net.ParseIP(a.Hostname()), net.ParseIP(b.Hostname())
	return a.Scheme == b.Scheme && a.Port() == b.Port() && (first == nil || second == nil || first.Equal(second))
}

func (urls URLs) within(others URLs) bool {
	for _, u := range urls {
		if _, found := others.find(func(other url.URL) bool { return mayBeSame(u, other) }); !found {
			return false
		}
	}
	return true
}
