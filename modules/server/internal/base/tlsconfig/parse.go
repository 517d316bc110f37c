package tlsconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

var pemStart = []byte("-----BEGIN")

// pemBlocks returns the blocks of one type. Unlike the standard library it
// refuses a block that is damaged or cut short: skipping it would drop an
// authority or a link of a chain.
func pemBlocks(contents []byte, blockType string) ([][]byte, error) {
	var blocks [][]byte
	undecoded := bytes.Count(contents, pemStart)
	for {
		block, rest := pem.Decode(contents)
		if block == nil {
			break
		}
		undecoded--
		contents = rest
		if block.Type == blockType {
			blocks = append(blocks, block.Bytes)
		}
	}
	if undecoded > 0 || bytes.HasPrefix(bytes.TrimSpace(contents), []byte("-")) {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("there is no PEM block of type %s", blockType)
	}
	return blocks, nil
}

func parseKeyPair(contents [][]byte) (*tls.Certificate, error) {
	if _, err := pemBlocks(contents[0], "CERTIFICATE"); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(contents[0], contents[1])
	return &pair, err
}

func parseAuthorities(contents [][]byte) (*x509.CertPool, error) {
	blocks, err := pemBlocks(contents[0], "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	for _, block := range blocks {
		authority, err := x509.ParseCertificate(block)
		if err != nil {
			return nil, err
		}
		pool.AddCert(authority)
	}
	return pool, nil
}

func parseRevocations(contents [][]byte) (revocations, error) {
	lists := contents
	if bytes.Contains(contents[0], pemStart) {
		var err error
		if lists, err = pemBlocks(contents[0], "X509 CRL"); err != nil {
			return nil, err
		}
	}
	revoked := revocations{}
	for _, encoded := range lists {
		list, err := x509.ParseRevocationList(encoded)
		if err != nil {
			return nil, err
		}
		for _, entry := range list.RevokedCertificateEntries {
			revoked[entry.SerialNumber.String()] = true
		}
	}
	return revoked, nil
}
