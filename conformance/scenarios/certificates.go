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

	"github.com/rungkv/rung/conformance/cluster"
)

// httpsClient presents a certificate even if the server does not ask for its issuer.
func (w *world) httpsClient(pairs ...cluster.KeyPair) *http.Client {
	config := w.cluster.Authority().ClientTLS(pairs...)
	if len(pairs) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
}

// servedCertificate returns the certificate that a URL presents to a new connection.
func (w *world) servedCertificate(url string, as cluster.KeyPair) []byte {
	ginkgo.GinkgoHelper()
	dialer := tls.Dialer{NetDialer: new(net.Dialer), Config: w.cluster.Authority().ClientTLS(as)}
	conn := got(dialer.DialContext(w.step(), "tcp", strings.TrimPrefix(url, "https://")))
	defer func() { _ = conn.Close() }()
	secure, _ := conn.(*tls.Conn)
	return secure.ConnectionState().PeerCertificates[0].Raw
}

func (s *suite) certificateSpecs() {
	s.spec("answers no peer route without an allowed certificate, nor any client", tags(Quick, Etcd), func(w *world) {
		m := w.startSingle(withTLS, withFlags("--peer-cert-allowed-cn=server,peer"))
		authority := w.cluster.Authority()
		allowed, misnamed := w.httpsClient(got(authority.Issue("peer"))), w.httpsClient(got(authority.Issue("other")))
		foreign := w.httpsClient(got(got(cluster.NewAuthority(filepath.Join(w.dir, "foreign"))).Issue("peer")))
		bare := w.httpsClient()

		gomega.Expect(w.httpGet(allowed, m.PeerURL()+"/version")).To(gomega.HaveField("Status", http.StatusOK))
		for _, route := range []string{"/", "/version", "/rung/peer", "/rung/join/version", "/rung/join/members", "/rung/join/admit", "/rung/join/snapshot"} {
			for _, client := range []*http.Client{bare, foreign, misnamed} {
				gomega.Expect(w.httpGet(client, m.PeerURL()+route)).Error().To(gomega.HaveOccurred(), route)
			}
			// Go's server answers plain HTTP with a 400 that says to use TLS.
			plain, _ := w.httpGet(bare, strings.Replace(m.PeerURL(), "https", "http", 1)+route)
			gomega.Expect(plain.Status).To(gomega.BeElementOf(0, http.StatusBadRequest), route)
		}

		gomega.Expect(w.httpGet(misnamed, m.ClientURL()+"/version")).To(gomega.HaveField("Status", http.StatusOK))
		for _, client := range []*http.Client{bare, foreign} {
			gomega.Expect(w.httpGet(client, m.ClientURL()+"/version")).Error().To(gomega.HaveOccurred())
		}
	})

	s.spec("admits only clients with an allowed host name", tags(Etcd), func(w *world) {
		m := w.startSingle(withTLS, withFlags("--client-cert-allowed-hostname=localhost"))
		must(m.Stop(w.step()))
		m.Flags = []string{"--client-cert-allowed-hostname=elsewhere.invalid"}
		must(m.Start())
		w.eventually(func() error { return errorOf(w.httpGet(w.cluster.HTTPClient(), m.ClientURL()+"/version")) }).
			Should(gomega.MatchError(gomega.ContainSubstring("bad certificate")))
	})

	s.spec("takes a certificate's common name for the user", tags(Etcd), func(w *world) {
		m := w.startSingle(withTLS, withAuth)
		w.addAlice()
		putAs := func(name, key string) error {
			config := m.ClientConfig()
			config.Username, config.Password = "", ""
			config.TLS = w.cluster.Authority().ClientTLS(got(w.cluster.Authority().Issue(name)))
			return errorOf(w.dial(config).Put(w.step(), key, "value"))
		}
		must(putAs("alice", "/app/key"))
		must(putAs(cluster.RootUser, "/other"))
		gomega.Expect(putAs("alice", "/other")).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
		gomega.Expect(putAs("stranger", "/app/key")).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
	})

	s.spec("serves a new certificate to clients and peers without a restart", tags(Etcd), func(w *world) {
		c := w.startLoaded(s.newest(), withTLS)
		visitor := got(c.Authority().Issue("visitor"))
		renewed := c.Authority().ClientTLS(got(c.Authority().Issue("server"))).Certificates[0].Leaf.Raw
		for _, m := range c.Members() {
			gomega.Expect(w.servedCertificate(m.ClientURL(), visitor)).To(gomega.Equal(renewed), "the client port of %s", m)
			gomega.Expect(w.servedCertificate(m.PeerURL(), visitor)).To(gomega.Equal(renewed), "the peer port of %s", m)
		}
		w.restart(w.leader())
		w.finishPlanned()
	})
}
