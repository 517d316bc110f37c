package tlsconfig

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

// Year is the unit of --self-signed-cert-validity.
const Year = 365 * 24 * time.Hour

// These are etcd's names, under which clients look for the pair.
const (
	certName = "cert.pem"
	keyName  = "key.pem"
)

// generated is a self-signed certificate. It is kept on disk, so that a client can
// verify the member by it.
type generated struct {
	files    host.Files
	dir      string
	hosts    []string
	validity time.Duration

	pair atomic.Pointer[tls.Certificate]

	mu sync.Mutex
	// unsaved has the contents of the files, by name, until they are on disk. Nothing
	// is written before kept is set.
	unsaved map[string][]byte
	kept    bool
}

// loadGenerated reads the pair in dir, or makes one in memory if there is none to use.
func loadGenerated(on host.Host, dir string, hosts []string, validity time.Duration) (*generated, error) {
	g := &generated{files: on.Files, dir: dir, hosts: slices.Compact(slices.Sorted(slices.Values(hosts))), validity: cmp.Or(validity, Year)}
	var contents [][]byte
	for _, name := range []string{certName, keyName} {
		file, err := limit.ReadFile(filepath.Join(dir, name), maxFileSize)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("cannot read the pair for automatic TLS: %w", err)
		}
		contents = append(contents, file)
	}
	// A crash between the two files leaves a pair that does not match.
	if pair, err := parseKeyPair(contents); err == nil {
		g.pair.Store(pair)
	}
	return g, g.renew(on.Now())
}

// renew makes a new pair, unless there is one that has not expired.
func (g *generated) renew(now time.Time) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if pair := g.pair.Load(); pair != nil && now.Before(pair.Leaf.NotAfter) {
		return g.save()
	}
	cert, key, err := selfSign(g.hosts, now, g.validity)
	if err != nil {
		return fmt.Errorf("generate a certificate for automatic TLS: %w", err)
	}
	pair, err := parseKeyPair([][]byte{cert, key})
	if err != nil {
		return err
	}
	g.pair.Store(pair)
	g.unsaved = map[string][]byte{certName: cert, keyName: key}
	return g.save()
}

func (g *generated) keep() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.kept = true
	return g.save()
}

// save writes the key first, because scripts wait for the certificate. The caller holds mu.
func (g *generated) save() error {
	if !g.kept || g.unsaved == nil {
		return nil
	}
	err := os.MkdirAll(g.dir, 0o700)
	if err == nil {
		err = g.replace(keyName, 0o600)
	}
	if err == nil {
		err = g.replace(certName, 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot keep the pair for automatic TLS: %w", err)
	}
	g.unsaved = nil
	return nil
}

func (g *generated) replace(name string, mode fs.FileMode) error {
	path := filepath.Join(g.dir, name)
	if err := host.WriteFile(g.files, path+".new", g.unsaved[name], mode); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	return host.SyncDirs(g.files, g.dir)
}

func selfSign(hosts []string, now time.Time, validity time.Duration) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{Organization: []string{"rung"}},
		NotBefore:   now.Add(-time.Hour),
		NotAfter:    now.Add(validity),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, nil, err
	}
	encodedKey, err := x509.MarshalECPrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encodedKey}), err
}
