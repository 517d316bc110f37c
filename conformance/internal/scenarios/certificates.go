package scenarios

import (
	"crypto/tls"
	"net"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/internal/cluster"
)

// httpsClient presents a certificate even if the server does not ask for its issuer.
func httpsClient(f *fixture, pairs ...cluster.KeyPair) *http.Client {
	config := f.cluster.Authority().ClientTLS(pairs...)
	if len(pairs) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
}

// servedCertificate returns the certificate that a URL presents to a new connection.
func servedCertificate(f *fixture, url string, as cluster.KeyPair) []byte {
	ginkgo.GinkgoHelper()
	dialer := tls.Dialer{NetDialer: new(net.Dialer), Config: f.cluster.Authority().ClientTLS(as)}
	conn := got(dialer.DialContext(f.ctx(), "tcp", strings.TrimPrefix(url, "https://")))
	defer func() { _ = conn.Close() }()
	secure, _ := conn.(*tls.Conn)
	return secure.ConnectionState().PeerCertificates[0].Raw
}

func (s *suite) certificateSpecs() {
	s.spec("answers no peer route without an allowed certificate, nor any client", tags(Quick, Etcd), func(f *fixture) {
		m := f.setup.startSingle(withTLS, withFlags("--peer-cert-allowed-cn=server,peer"))
		authority := f.cluster.Authority()
		allowed, misnamed := httpsClient(f, got(authority.Issue("peer"))), httpsClient(f, got(authority.Issue("other")))
		foreign := httpsClient(f, got(got(cluster.NewAuthority(filepath.Join(f.dir, "foreign"))).Issue("peer")))
		bare := httpsClient(f)

		gomega.Expect(f.http.get(allowed, m.PeerURL()+"/version")).To(gomega.HaveField("Status", http.StatusOK))
		for _, route := range []string{"/", "/version", "/members", "/rung/peer", "/rung/join/version", "/rung/join/members", "/rung/join/admit", "/rung/join/snapshot"} {
			for _, client := range []*http.Client{bare, foreign, misnamed} {
				gomega.Expect(f.http.get(client, m.PeerURL()+route)).Error().To(gomega.HaveOccurred(), route)
			}
			// Go's server answers plain HTTP with a 400 that says to use TLS.
			plain, _ := f.http.get(bare, strings.Replace(m.PeerURL(), "https", "http", 1)+route)
			gomega.Expect(plain.Status).To(gomega.BeElementOf(0, http.StatusBadRequest), route)
		}

		gomega.Expect(f.http.get(misnamed, m.ClientURL()+"/version")).To(gomega.HaveField("Status", http.StatusOK))
		for _, client := range []*http.Client{bare, foreign} {
			gomega.Expect(f.http.get(client, m.ClientURL()+"/version")).Error().To(gomega.HaveOccurred())
		}
	})

	s.spec("admits only clients with an allowed host name", tags(Etcd), func(f *fixture) {
		m := f.setup.startSingle(withTLS, withFlags("--client-cert-allowed-hostname=localhost"))
		must(m.Stop(f.ctx()))
		m.Flags = []string{"--client-cert-allowed-hostname=elsewhere.invalid"}
		must(m.Start())
		f.eventually(func() error { return errorOf(f.http.get(f.cluster.HTTPClient(), m.ClientURL()+"/version")) }).
			Should(gomega.MatchError(gomega.ContainSubstring("bad certificate")))
	})

	s.spec("takes a certificate's common name for the user", tags(Etcd), func(f *fixture) {
		m := f.setup.startSingle(withTLS, withAuth)
		addAlice(f)
		putAs := func(name, key string) error {
			config := m.ClientConfig()
			config.Username, config.Password = "", ""
			config.TLS = f.cluster.Authority().ClientTLS(got(f.cluster.Authority().Issue(name)))
			return errorOf(f.dial(config).Put(f.ctx(), key, "value"))
		}
		must(putAs("alice", "/app/key"))
		must(putAs(cluster.RootUser, "/other"))
		gomega.Expect(putAs("alice", "/other")).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
		gomega.Expect(putAs("stranger", "/app/key")).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
	})

	s.spec("serves a new certificate to clients and peers without a restart", tags(Etcd), func(f *fixture) {
		c := f.setup.startLoaded(s.newest(), withTLS)
		visitor := got(c.Authority().Issue("visitor"))
		renewed := c.Authority().ClientTLS(got(c.Authority().Issue("server"))).Certificates[0].Leaf.Raw
		for _, m := range c.Members() {
			gomega.Expect(servedCertificate(f, m.ClientURL(), visitor)).To(gomega.Equal(renewed), "the client port of %s", m)
			gomega.Expect(servedCertificate(f, m.PeerURL(), visitor)).To(gomega.Equal(renewed), "the peer port of %s", m)
		}
		f.members.restart(f.leader())
		f.check.finishPlanned()
	})

	s.trustSpecs()
	s.peerPortSpecs()
}
