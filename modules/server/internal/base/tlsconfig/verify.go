package tlsconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

const lookupTimeout = 5 * time.Second

// resolver is the part of net.Resolver that checking an address needs.
type resolver interface {
	LookupAddr(ctx context.Context, address string) ([]string, error)
	LookupHost(ctx context.Context, host string) ([]string, error)
}

var systemResolver resolver = net.DefaultResolver

// verifyCaller applies the checks that follow the verification of the chain.
func (s *Source) verifyCaller(ctx context.Context, trusted trust, state tls.ConnectionState, remote net.Addr) error {
	if err := trusted.revoked.check(state); err != nil {
		return err
	}
	names, hosts := s.settings.AllowedCNs, s.settings.AllowedHostnames
	if len(state.VerifiedChains) == 0 {
		if s.settings.NamesCallers() {
			return errors.New("only named callers are allowed, and this one has no verified certificate")
		}
		if s.peers && !s.anonymous() {
			// Only the chain is verified, because etcd asks such peers for no certificate. The
			// one that they serve with may not be meant for calling, nor name the address that
			// they call from.
			return trusted.verify(state.PeerCertificates, s.settings.Host.Now())
		}
		return nil
	}
	leaf := state.PeerCertificates[0]
	if len(names) > 0 && !slices.Contains(names, leaf.Subject.CommonName) {
		return fmt.Errorf("the certificate's common name %q is not among the allowed %q", leaf.Subject.CommonName, names)
	}
	if len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool { return leaf.VerifyHostname(host) == nil }) {
		return fmt.Errorf("the certificate of %q is valid for none of the allowed hostnames %q", leaf.Subject.CommonName, hosts)
	}
	if tcp, ok := remote.(*net.TCPAddr); ok && s.peers && !s.settings.SkipSANCheck && !s.namesAddress(ctx, leaf, tcp.IP) {
		return fmt.Errorf("the peer calls from %s, but its certificate names only %v and %q; add the address to the certificate, or set --peer-skip-client-san-verification",
			tcp.IP, leaf.IPAddresses, leaf.DNSNames)
	}
	return nil
}

// trust is what decides on the other end's certificate at one moment.
type trust struct {
	authorities *authorities
	revoked     *revocations
}

// verify checks a chain, whatever use its certificate is meant for.
func (t trust) verify(chain []*x509.Certificate, now time.Time) error {
	options := x509.VerifyOptions{
		CurrentTime: now, Roots: t.authorities.roots(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	chains, err := chain[0].Verify(options)
	if err != nil {
		return err
	}
	return t.revoked.check(tls.ConnectionState{VerifiedChains: chains})
}

// namesAddress reports whether cert names ip, directly or through DNS. A
// certificate that names no host at all passes, as it does in etcd.
func (s *Source) namesAddress(ctx context.Context, cert *x509.Certificate, ip net.IP) bool {
	if slices.ContainsFunc(cert.IPAddresses, ip.Equal) {
		return true
	}
	if len(cert.DNSNames) == 0 {
		return len(cert.IPAddresses) == 0
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// A failed lookup is one more name that does not match.
	reverse, _ := s.resolver.LookupAddr(ctx, ip.String())
	for _, name := range cert.DNSNames {
		if slices.ContainsFunc(reverse, func(host string) bool { return matchesName(name, host) }) {
			return true
		}
	}
	for _, name := range cert.DNSNames {
		if strings.HasPrefix(name, "*.") {
			continue
		}
		addresses, _ := s.resolver.LookupHost(ctx, name)
		if slices.ContainsFunc(addresses, func(address string) bool { return ip.Equal(net.ParseIP(address)) }) {
			return true
		}
	}
	return false
}

func matchesName(pattern, host string) bool {
	pattern, host = strings.ToLower(pattern), strings.ToLower(strings.TrimSuffix(host, "."))
	if strings.HasPrefix(pattern, "*.") {
		return strings.HasSuffix(host, pattern[1:])
	}
	return pattern == host
}
