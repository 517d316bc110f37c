package tlsconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"
	"time"
)

// countedSerialBits bounds the serial numbers that come from a counter or a clock,
// and that two authorities may therefore share. Longer ones are random.
const countedSerialBits = 64

// certificateIssuer marks an entry that revokes another authority's certificate.
var certificateIssuer = asn1.ObjectIdentifier{2, 5, 29, 29}

// revocations is what the lists of one file revoke. Their signatures are not checked:
// the file is the operator's word, like the CA file, and to disregard a list would
// let a revoked caller in. For the same reason an outdated list stays in force.
type revocations struct {
	// issuers has the names of the authorities that revoked each serial number.
	issuers map[string][]string
	// anyIssuer has the serial numbers that are revoked whoever issued them.
	anyIssuer map[string]bool
	// due is the earliest time for which a list promises its successor, if any does.
	due time.Time
}

func parseRevocations(contents [][]byte) (*revocations, error) {
	encoded := contents[0]
	if bytes.Contains(encoded, pemStart) {
		blocks, err := pemBlocks(encoded, "X509 CRL")
		if err != nil {
			return nil, err
		}
		encoded = slices.Concat(blocks...)
	}
	r := &revocations{issuers: map[string][]string{}, anyIssuer: map[string]bool{}}
	for {
		list, err := x509.ParseRevocationList(encoded)
		if err != nil {
			return nil, err
		}
		r.add(list)
		if encoded = encoded[len(list.Raw):]; len(bytes.TrimSpace(encoded)) == 0 {
			return r, nil
		}
	}
}

func (r *revocations) add(list *x509.RevocationList) {
	if !list.NextUpdate.IsZero() && (r.due.IsZero() || list.NextUpdate.Before(r.due)) {
		r.due = list.NextUpdate
	}
	issuer, indirect := list.Issuer.String(), false
	for _, entry := range list.RevokedCertificateEntries {
		// The mark holds for the entries that follow it too.
		indirect = indirect || slices.ContainsFunc(entry.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(certificateIssuer) })
		// etcd compares no issuers, so its operators may have one authority sign for all.
		if serial := entry.SerialNumber.String(); indirect || entry.SerialNumber.BitLen() > countedSerialBits {
			r.anyIssuer[serial] = true
		} else {
			r.issuers[serial] = append(r.issuers[serial], issuer)
		}
	}
}

// check refuses a connection if any certificate of its chains is revoked.
func (r *revocations) check(state tls.ConnectionState) error {
	if r == nil {
		return nil
	}
	for _, cert := range slices.Concat(state.PeerCertificates, slices.Concat(state.VerifiedChains...)) {
		serial := cert.SerialNumber.String()
		if r.anyIssuer[serial] || slices.ContainsFunc(r.issuers[serial], func(name string) bool { return strings.EqualFold(name, cert.Issuer.String()) }) {
			return fmt.Errorf("the certificate of %q (serial %x) is revoked", cert.Subject.CommonName, cert.SerialNumber)
		}
	}
	return nil
}
