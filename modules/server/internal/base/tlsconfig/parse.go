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
	if err != nil {
		return nil, err
	}
	// A GODEBUG setting can make the standard library leave Leaf out.
	pair.Leaf, err = x509.ParseCertificate(pair.Certificate[0])
	return &pair, err
}

// authorities is a bundle of trusted certificates. Nil stands for the system's.
type authorities struct {
	pool  *x509.CertPool
	certs []*x509.Certificate
}

func (a *authorities) roots() *x509.CertPool {
	if a == nil {
		return nil
	}
	return a.pool
}

func parseAuthorities(contents [][]byte) (*authorities, error) {
	blocks, err := pemBlocks(contents[0], "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	bundle := &authorities{pool: x509.NewCertPool()}
	for _, block := range blocks {
		authority, err := x509.ParseCertificate(block)
		if err != nil {
			return nil, err
		}
		bundle.pool.AddCert(authority)
		bundle.certs = append(bundle.certs, authority)
	}
	return bundle, nil
}
