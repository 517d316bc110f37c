package tlsconfig

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig/tlstest"
)

var quiet = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path string, contents []byte) string {
	t.Helper()
	if err := os.WriteFile(path, contents, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// connect shakes hands over loopback. It returns the common name that the server
// presented, and the errors of both ends.
func connect(server *Source, client *tls.Config) (string, error) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	served := make(chan error, 1)
	go func() {
		conn := tls.Server(must(listener.Accept()), server.Server())
		err := conn.Handshake()
		_ = conn.Close()
		served <- err
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err != nil {
		return "", errors.Join(err, <-served)
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.Copy(io.Discard, conn)
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName, <-served
}

func expect(t *testing.T, err error, complaint string) {
	t.Helper()
	if (err == nil) != (complaint == "") || (err != nil && !strings.Contains(err.Error(), complaint)) {
		t.Fatalf("got error %v, want %q", err, complaint)
	}
}

type fixedDNS map[string][]string

func (d fixedDNS) LookupAddr(_ context.Context, address string) ([]string, error) {
	return d[address], nil
}

func (d fixedDNS) LookupHost(_ context.Context, host string) ([]string, error) { return d[host], nil }

func TestWhoIsAdmitted(t *testing.T) {
	ca, other := tlstest.NewAuthority(t), tlstest.NewAuthority(t)
	server, alice := ca.Issue("server", "127.0.0.1"), ca.Issue("alice", "127.0.0.1", "alice.test")
	as := func(name string, hosts ...string) *tls.Config { return ca.ClientConfig(ca.Issue(name, hosts...)) }
	derList := write(t, filepath.Join(t.TempDir(), "crl"), ca.Revoke(alice))
	pemList := write(t, derList+".pem", pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: ca.Revoke(alice)}))
	tls12 := ca.ClientConfig(alice)
	tls12.MaxVersion, tls12.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}

	for name, c := range map[string]struct {
		peers, noCA bool
		settings    Settings
		client      *tls.Config
		complaint   string
	}{
		"anonymous client":           {noCA: true, client: ca.ClientConfig()},
		"anonymous peer":             {noCA: true, peers: true, client: ca.ClientConfig(), complaint: "didn't provide a certificate"},
		"an authority demands":       {client: ca.ClientConfig(), complaint: "didn't provide a certificate"},
		"trusted":                    {client: ca.ClientConfig(alice)},
		"another authority":          {client: ca.ClientConfig(other.Issue("alice")), complaint: "unknown authority"},
		"allowed name":               {settings: Settings{AllowedCNs: []string{"bob", "alice"}}, client: ca.ClientConfig(alice)},
		"other name":                 {settings: Settings{AllowedCNs: []string{"bob"}}, client: ca.ClientConfig(alice), complaint: "common name"},
		"allowed host":               {settings: Settings{AllowedHostnames: []string{"alice.test"}}, client: ca.ClientConfig(alice)},
		"other host":                 {settings: Settings{AllowedHostnames: []string{"bob.test"}}, client: ca.ClientConfig(alice), complaint: "allowed hostnames"},
		"revoked in DER":             {settings: Settings{CRLFile: derList}, client: ca.ClientConfig(alice), complaint: "revoked"},
		"revoked in PEM":             {settings: Settings{CRLFile: pemList}, client: ca.ClientConfig(alice), complaint: "revoked"},
		"not revoked":                {settings: Settings{CRLFile: pemList}, client: as("bob")},
		"old version":                {settings: Settings{MinVersion: tls.VersionTLS13}, client: tls12, complaint: "version"},
		"other cipher":               {settings: Settings{CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384}}, client: tls12, complaint: "cipher suite"},
		"peer at its address":        {peers: true, client: ca.ClientConfig(alice)},
		"peer with no address":       {peers: true, client: as("p")},
		"peer at another address":    {peers: true, client: as("p", "192.0.2.1"), complaint: "skip-client-san"},
		"address check skipped":      {peers: true, settings: Settings{SkipSANCheck: true}, client: as("p", "192.0.2.1")},
		"client at another address":  {client: as("p", "192.0.2.1")},
		"peer by forward lookup":     {peers: true, client: as("p", "here.test")},
		"peer by wildcard":           {peers: true, client: as("p", "*.pods.test")},
		"peer with a name elsewhere": {peers: true, client: as("p", "there.test"), complaint: "skip-client-san"},
	} {
		t.Run(name, func(t *testing.T) {
			c.settings.CertFile, c.settings.KeyFile = server.CertFile, server.KeyFile
			if !c.noCA {
				c.settings.TrustedCAFile = ca.CertFile
			}
			source := must(load(c.settings, c.peers, nil, quiet))
			source.resolver = fixedDNS{"here.test": {"127.0.0.1"}, "there.test": {"192.0.2.1"}, "127.0.0.1": {"a.pods.test."}}
			_, err := connect(source, c.client)
			expect(t, err, c.complaint)
		})
	}
}

func TestPeersDialEachOther(t *testing.T) {
	ca := tlstest.NewAuthority(t)
	listening, calling := ca.Issue("listening", "127.0.0.1"), ca.Issue("calling")
	list := write(t, filepath.Join(t.TempDir(), "crl"), ca.Revoke())
	source := must(ForPeers(Settings{
		CertFile: listening.CertFile, KeyFile: listening.KeyFile, ClientCertFile: calling.CertFile, ClientKeyFile: calling.KeyFile,
		TrustedCAFile: ca.CertFile, CRLFile: list, AllowedCNs: []string{"calling"},
	}, nil, quiet))
	_, err := connect(source, source.Client("127.0.0.1"))
	expect(t, err, "")
	_, err = connect(source, source.Client("other.test"))
	expect(t, err, "other.test")
	write(t, list, ca.Revoke(listening))
	_, err = connect(source, source.Client("127.0.0.1"))
	expect(t, err, "revoked")
}

func TestAutoTLS(t *testing.T) {
	first := must(ForPeers(Settings{AutoTLS: true}, []string{"127.0.0.1"}, quiet))
	second := must(ForPeers(Settings{AutoTLS: true}, []string{"localhost"}, quiet))
	_, err := connect(first, second.Client("127.0.0.1"))
	expect(t, err, "")
	anonymous := second.Client("127.0.0.1")
	anonymous.GetClientCertificate = nil
	_, err = connect(first, anonymous)
	expect(t, err, "didn't provide a certificate")
}

func TestReloadKeepsTheLastGoodFiles(t *testing.T) {
	ca, next := tlstest.NewAuthority(t), tlstest.NewAuthority(t)
	old, renewed := ca.Issue("old", "127.0.0.1"), ca.Issue("renewed", "127.0.0.1")
	source := must(ForClients(Settings{CertFile: old.CertFile, KeyFile: old.KeyFile, TrustedCAFile: ca.CertFile}, nil, quiet))
	client, nextClient := ca.ClientConfig(ca.Issue("client")), ca.ClientConfig(next.Issue("client"))
	presents := func(want string) {
		t.Helper()
		if got, err := connect(source, client); got != want || err != nil {
			t.Fatalf("the server presents %q (%v), want %q", got, err, want)
		}
	}
	cert := must(os.ReadFile(renewed.CertFile))
	for _, partial := range [][]byte{nil, cert[:len(cert)/2], cert} { // the last one lacks its key
		write(t, old.CertFile, partial)
		presents("old")
	}
	write(t, old.KeyFile, must(os.ReadFile(renewed.KeyFile)))
	presents("renewed")

	bundle := slices.Concat(must(os.ReadFile(next.CertFile)), must(os.ReadFile(ca.CertFile)))
	write(t, ca.CertFile, bundle[:len(bundle)-100])
	presents("renewed")
	_, err := connect(source, nextClient)
	expect(t, err, "unknown authority")
	write(t, ca.CertFile, []byte("\uFEFF"+strings.ReplaceAll(string(bundle), "\n", "\r\n")))
	_, err = connect(source, nextClient)
	expect(t, err, "")
}

func TestUnusableFilesAreNamed(t *testing.T) {
	ca := tlstest.NewAuthority(t)
	a, b := ca.Issue("a"), ca.Issue("b")
	for complaint, settings := range map[string]Settings{
		"no such file":   {CertFile: a.CertFile + ".missing", KeyFile: a.KeyFile},
		"does not match": {CertFile: a.CertFile, KeyFile: b.KeyFile},
		b.KeyFile:        {CertFile: a.CertFile, KeyFile: a.KeyFile, TrustedCAFile: b.KeyFile},
		"X509 CRL":       {CertFile: a.CertFile, KeyFile: a.KeyFile, CRLFile: b.CertFile},
	} {
		_, err := ForClients(settings, nil, quiet)
		expect(t, err, complaint)
	}
}
