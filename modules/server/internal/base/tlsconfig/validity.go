package tlsconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Check returns the reasons for which new connections fail at a time, whoever is at
// the other end. It names flags and not files, since probes show it to anyone. A nil
// source passes.
func (s *Source) Check(now time.Time) error {
	if s == nil {
		return nil
	}
	trusted, unusable := s.trust()
	faults := []error{unusable}
	var issuers []*x509.Certificate
	if bundle := trusted.authorities; bundle != nil {
		faults = append(faults, anyValid(now, "every authority in "+s.flag("trusted-ca-file"), bundle.certs))
		if s.peers { // clients verify the member by bundles of their own
			issuers = bundle.certs
		}
	}
	if s.generated == nil {
		faults = append(faults, checkPair(now, s.flag("cert-file"), s.serverCert(), issuers))
	}
	if s.settings.ClientCertFile != "" {
		faults = append(faults, checkPair(now, s.flag("client-cert-file"), s.clientCert(), issuers))
	}
	return errors.Join(faults...)
}

// checkPair looks at a certificate and its issuer. Further up, the other end may know
// of a path that avoids an expired certificate.
func checkPair(now time.Time, flag string, pair *tls.Certificate, bundle []*x509.Certificate) error {
	if err := anyValid(now, "the certificate in "+flag, []*x509.Certificate{pair.Leaf}); err != nil {
		return err
	}
	issuers := slices.Clone(bundle)
	for _, encoded := range pair.Certificate[1:] {
		if cert, err := x509.ParseCertificate(encoded); err == nil {
			issuers = append(issuers, cert)
		}
	}
	issuers = slices.DeleteFunc(issuers, func(c *x509.Certificate) bool { return !bytes.Equal(c.RawSubject, pair.Leaf.RawIssuer) })
	return anyValid(now, "the issuer of the certificate in "+flag, issuers)
}

// anyValid fails if there are certificates and none is valid. It describes the one that lasts longest.
func anyValid(now time.Time, what string, certs []*x509.Certificate) error {
	if len(certs) == 0 || slices.ContainsFunc(certs, func(c *x509.Certificate) bool { return !now.Before(c.NotBefore) && !now.After(c.NotAfter) }) {
		return nil
	}
	last := slices.MaxFunc(certs, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	if now.Before(last.NotBefore) {
		return fmt.Errorf("%s is not valid until %s; check this machine's clock, or replace the file", what, last.NotBefore.UTC().Format(time.RFC3339))
	}
	return fmt.Errorf("%s expired at %s; replace the file, which needs no restart", what, last.NotAfter.UTC().Format(time.RFC3339))
}
