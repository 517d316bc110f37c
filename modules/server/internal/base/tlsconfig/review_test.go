package tlsconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig/tlstest"
)

const day = 24 * time.Hour

func contents(identities ...tlstest.Identity) (all []byte) {
	for _, identity := range identities {
		all = append(all, must(os.ReadFile(identity.CertFile))...)
	}
	return all
}

func TestRevocationsMatchIssuerAndSerial(t *testing.T) {
	root, shared := tlstest.NewAuthority(t), big.NewInt(0x1000)
	mid := root.Subordinate(shared)
	leaver, stayer := mid.IssueFrom(&x509.Certificate{SerialNumber: shared}), mid.IssueFrom(&x509.Certificate{SerialNumber: big.NewInt(0x1001)})
	random, server := mid.Issue("random"), root.Issue("server", "127.0.0.1")
	armoured := func(list []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list}) }
	for name, c := range map[string]struct {
		file     []byte
		admitted []bool // the leaver, the stayer and the one with a random serial number
	}{
		"the serial of its issuer":     {mid.Revoke(leaver), []bool{false, true, true}},
		"an intermediate":              {root.Revoke(mid.Identity), []bool{false, false, false}},
		"by another authority":         {root.Revoke(stayer, random), []bool{true, true, false}},
		"the second of two lists, DER": {slices.Concat(root.Revoke(), mid.Revoke(leaver)), []bool{false, true, true}},
		"the second of two lists, PEM": {slices.Concat(armoured(root.Revoke()), armoured(mid.Revoke(leaver))), []bool{false, true, true}},
	} {
		source := must(ForClients(Settings{
			CertFile: server.CertFile, KeyFile: server.KeyFile, TrustedCAFile: root.CertFile, CRLFile: write(t, filepath.Join(t.TempDir(), "crl"), c.file),
		}, nil, quiet))
		for i, client := range []tlstest.Identity{leaver, stayer, random} {
			client.Pair.Certificate = slices.Concat(client.Pair.Certificate, mid.Pair.Certificate)
			if _, err := connect(source, root.ClientConfig(client)); (err == nil) != c.admitted[i] {
				t.Errorf("%s: client %d got %v", name, i, err)
			}
		}
	}
}

func FuzzParseRevocations(f *testing.F) {
	ca := tlstest.NewAuthority(f)
	list := ca.Revoke(ca.Issue("a"))
	f.Add(slices.Concat(list, list))
	f.Add(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list}))
	f.Fuzz(func(t *testing.T, file []byte) {
		if revoked, err := parseRevocations([][]byte{file}); (revoked == nil) == (err == nil) {
			t.Fatalf("got %v and %v", revoked, err)
		}
	})
}

func TestDatesAreChecked(t *testing.T) {
	ca, now := tlstest.NewAuthority(t), time.Now()
	valid := func(from, to time.Duration) tlstest.Identity {
		return ca.IssueFrom(&x509.Certificate{NotBefore: now.Add(from), NotAfter: now.Add(to)})
	}
	lasting, lastingCA := valid(-day, 9*day), valid(-day, 9*day)
	for _, c := range []struct {
		served, calling tlstest.Identity
		bundle          []byte
		after           time.Duration
		complaint       string
	}{
		{lasting, lasting, contents(ca.Identity), 0, ""},
		{valid(-day, -time.Hour), lasting, contents(ca.Identity), 0, "certificate in --peer-cert-file expired at"},
		{lasting, valid(time.Hour, day), contents(ca.Identity), 0, "--peer-client-cert-file is not valid until"},
		{lasting, lasting, contents(ca.Identity), 2 * day, "every authority in --peer-trusted-ca-file expired"},
		{lasting, lasting, contents(ca.Identity, lastingCA), 2 * day, "the issuer of the certificate in --peer-cert-file expired"},
		{lasting, lasting, contents(valid(-day, -time.Hour), ca.Identity), 0, ""},
	} {
		source := must(ForPeers(Settings{
			CertFile: c.served.CertFile, KeyFile: c.served.KeyFile, ClientCertFile: c.calling.CertFile, ClientKeyFile: c.calling.KeyFile,
			TrustedCAFile: write(t, filepath.Join(t.TempDir(), "ca"), c.bundle),
		}, nil, quiet))
		expect(t, source.Check(now.Add(c.after)), c.complaint)
	}
}

// socket records what happens to a tracked connection.
type socket struct {
	net.Conn
	asked, closed bool
}

func (s *socket) Close() error         { s.closed = true; return nil }
func (s *socket) RemoteAddr() net.Addr { return new(net.TCPAddr) }

func open(source *Source, ca *tlstest.Authority, client tlstest.Identity) *socket {
	s, chain := new(socket), []*x509.Certificate{client.Pair.Leaf, ca.Pair.Leaf}
	source.Track(s, tls.ConnectionState{PeerCertificates: chain[:1], VerifiedChains: [][]*x509.Certificate{chain}}, func() { s.asked = true })
	return s
}

func TestOpenConnectionsAreCheckedAgain(t *testing.T) {
	ca, former, now := tlstest.NewAuthority(t), tlstest.NewAuthority(t), time.Now()
	server, leaver := ca.Issue("server"), ca.Issue("leaver")
	both := contents(ca.Identity, former.Identity)
	bundle, list := write(t, filepath.Join(t.TempDir(), "ca"), both), write(t, filepath.Join(t.TempDir(), "crl"), ca.Revoke())
	source := must(ForClients(Settings{CertFile: server.CertFile, KeyFile: server.KeyFile, TrustedCAFile: bundle, CRLFile: list}, nil, quiet))
	revoked, ofFormer := open(source, ca, leaver), open(source, former, former.Issue("client"))
	expired := open(source, ca, ca.IssueFrom(&x509.Certificate{NotBefore: now.Add(-day), NotAfter: now.Add(-time.Hour)}))
	r := reviewer{Source: source}
	step := func(why string, wantClosed ...*socket) {
		t.Helper()
		now = now.Add(leavingTime)
		r.review(now)
		for i, s := range []*socket{revoked, ofFormer, expired} {
			if s.closed != slices.Contains(wantClosed, s) || s.closed && !s.asked {
				t.Fatalf("%s: connection %d is %+v", why, i, *s)
			}
		}
	}
	step("at first")
	write(t, bundle, contents(ca.Identity))
	step("with half of the bundle written")
	write(t, bundle, both)
	step("with all of it written")
	write(t, list, ca.Revoke(leaver))
	step("just after a revocation")
	step("after a revocation", revoked)
	write(t, bundle, contents(ca.Identity))
	step("just after an authority's removal", revoked)
	step("after an authority's removal", revoked, ofFormer)
}

func TestAnUnusableListAdmitsNobodyForLong(t *testing.T) {
	ca := tlstest.NewAuthority(t)
	server, client := ca.Issue("server", "127.0.0.1"), ca.ClientConfig(ca.Issue("client"))
	list := write(t, filepath.Join(t.TempDir(), "crl"), ca.Revoke())
	var log bytes.Buffer
	source := must(ForPeers(Settings{CertFile: server.CertFile, KeyFile: server.KeyFile, TrustedCAFile: ca.CertFile, CRLFile: list},
		nil, slog.New(slog.NewTextHandler(&log, nil))))
	r := reviewer{Source: source}
	expectAll := func(complaint string) {
		t.Helper()
		_, err := connect(source, client)
		expect(t, err, complaint)
		expect(t, source.Client("127.0.0.1").VerifyConnection(tls.ConnectionState{}), complaint)
		expect(t, source.Check(time.Now()), complaint)
		r.review(time.Now().Add(2 * time.Hour))
	}
	write(t, list, []byte("404 page not found"))
	expectAll("")
	source.revoked.broken = source.revoked.broken.Add(-mendingTime)
	expectAll("--peer-crl-file has been unusable")
	write(t, list, ca.Revoke())
	expectAll("")
	for _, line := range []string{"cannot reload", "has been unusable", "in order again", "past its next update"} {
		if !strings.Contains(log.String(), line) {
			t.Errorf("the log lacks %q:\n%s", line, &log)
		}
	}
}

func TestAGeneratedPairLastsUntilItExpires(t *testing.T) {
	settings := Settings{AutoTLS: true, AutoDir: filepath.Join(t.TempDir(), "fixtures", "client")}
	start := func() *Source { return must(ForClients(settings, []string{"127.0.0.1"}, quiet)) }
	same := func(a, b *Source) bool { return a.serverCert().Leaf.Equal(b.serverCert().Leaf) }
	first := start()
	(&reviewer{Source: first}).review(time.Now())
	if _, err := os.Stat(filepath.Dir(settings.AutoDir)); err == nil {
		t.Fatal("something is written before Save")
	}
	expect(t, first.Save(), "")
	key := filepath.Join(settings.AutoDir, keyName)
	if mode := must(os.Stat(key)).Mode(); mode != 0o600 {
		t.Fatalf("the key has the mode %s", mode)
	}
	second := start()
	if !same(first, second) {
		t.Fatal("a restart changes the certificate")
	}
	(&reviewer{Source: first}).review(time.Now().Add(Year + day))
	if same(first, second) || !same(first, start()) {
		t.Fatal("an expired certificate is not renewed, in memory and on disk")
	}
	write(t, key, must(os.ReadFile(tlstest.NewAuthority(t).KeyFile)))
	if same(first, start()) {
		t.Fatal("a certificate is used without its key")
	}
}
