package scenarios

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

func newAuthority() *cluster.Authority { return got(cluster.NewAuthority(ginkgo.GinkgoT().TempDir())) }

// concatenate replaces a file of the spec's directory with the contents of others, and returns its path.
func concatenate(f *fixture, name string, sources ...string) string {
	ginkgo.GinkgoHelper()
	var contents []byte
	for _, source := range sources {
		contents = append(contents, got(os.ReadFile(source))...)
	}
	path := filepath.Join(f.dir, name)
	must(os.WriteFile(path, contents, 0o600))
	return path
}

// trustSpecs cover certificates that stop being good while a member runs.
func (s *suite) trustSpecs() {
	s.spec("changes the peers' authority under load, and fails no request", nil, func(f *fixture) {
		old, next := newAuthority(), newAuthority()
		install := func(keys cluster.KeyPair) []string {
			return []string{"--peer-cert-file=" + concatenate(f, "peer.crt", keys.CertFile), "--peer-key-file=" + concatenate(f, "peer.key", keys.KeyFile)}
		}
		c := f.setup.startLoaded(s.newest(), withTLS, withFlags(install(got(old.Issue("peer")))...),
			withFlags("--peer-trusted-ca-file="+concatenate(f, "ca.crt", old.CertFile)))
		concatenate(f, "ca.crt", old.CertFile, next.CertFile)
		install(got(next.Issue("peer")))
		concatenate(f, "ca.crt", next.CertFile)
		f.eventually(func() (logs string) {
			for _, m := range c.Members() {
				logs += m.Log()
			}
			return logs
		}).Should(haveLineWith("no longer trusted", "unknown authority"))
		f.load.awaitTraffic()
		f.check.finishPlanned()
	})

	s.spec("ends the open connections of a client and a peer whose authority is removed", nil, func(f *fixture) {
		c := f.setup.create(s.newest(), withTLS)
		former, leaver, stayer := newAuthority(), c.Members()[0], c.Members()[1]
		keys := got(former.Issue("leaver"))
		everyone := []string{c.Authority().CertFile, former.CertFile}
		bundle := concatenate(f, "ca.crt", everyone...)
		for _, m := range c.Members() {
			m.Flags = []string{"--trusted-ca-file=" + bundle, "--peer-trusted-ca-file=" + bundle}
		}
		leaver.Flags = []string{"--peer-cert-file=" + keys.CertFile, "--peer-key-file=" + keys.KeyFile}
		must(c.Start(f.ctx()))
		config := stayer.ClientConfig()
		config.TLS = c.Authority().ClientTLS()
		config.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &former.ClientTLS(keys).Certificates[0], nil
		}
		// A lease's stream ends with its connection, where etcd's client would resume a watch.
		stream := got(clientv3.RetryLeaseClient(f.dial(config)).LeaseKeepAlive(f.ctx()))
		ended := make(chan error, 1)
		go func() { ended <- errorOf(stream.Recv()) }()

		concatenate(f, "ca.crt", c.Authority().CertFile)
		f.eventually(func() int { return len(ended) }).Should(gomega.Equal(1), "the client's stream")
		gomega.Expect(<-ended).To(gomega.MatchError(gomega.ContainSubstring("Unavailable")))
		f.eventually(func() string { return f.http.expectPage(leaver.ClientURL()+"/health", http.StatusServiceUnavailable) }).
			Should(gomega.ContainSubstring("NO LEADER"))
		f.http.expectPage(stayer.ClientURL()+"/health", http.StatusOK)

		concatenate(f, "ca.crt", everyone...)
		must(c.AwaitReady(f.ctx()))
	})

	s.spec("names a certificate that has expired, and recovers when it is replaced", tags(Quick), func(f *fixture) {
		m := f.setup.createSingle(withTLS)
		authority, probes := f.cluster.Authority(), "http://"+got(f.cluster.SpareAddress())
		expire := func() { got(authority.IssueExpiring("server", time.Now().Add(-time.Minute))) }
		m.Flags = []string{"--listen-metrics-urls=" + probes}
		expire()
		gomega.Expect(got(f.cluster.RunTool(f.ctx(), cluster.Command{Path: string(m.Binary), Args: append(m.Args(), "--check-config")}))).
			To(gomega.And(exitWith(1, "--cert-file expired"), exitWith(1, "--peer-cert-file expired")))

		must(m.Start())
		f.eventually(m.Log).Should(haveLineWith("error", "--cert-file expired"))
		gomega.Expect(f.http.expectPage(probes+"/readyz", http.StatusServiceUnavailable)).To(gomega.ContainSubstring("--cert-file expired"))
		got(authority.Issue("server"))
		must(m.AwaitReady(f.ctx()))
		f.http.expectPage(probes+"/readyz", http.StatusOK)
		f.kv.put("key", "before")

		expire()
		gomega.Expect(f.http.expectPage(probes+"/readyz", http.StatusServiceUnavailable)).To(gomega.ContainSubstring("--cert-file expired"))
		f.http.expectPage(probes+"/livez", http.StatusOK)
		f.kv.put("key", "on the open connection")
	})

	s.spec("keeps its generated certificates in the data directory", tags(Quick), func(f *fixture) {
		m := f.setup.createSingle()
		secure := "https://" + got(f.cluster.SpareAddress())
		flags := []string{"--auto-tls", "--listen-client-urls=" + m.ClientURL() + "," + secure,
			"--peer-auto-tls", "--listen-peer-urls=" + m.PeerURL() + ",https://" + got(f.cluster.SpareAddress())}
		m.Flags = append([]string{"--initial-cluster-state=existing"}, flags...)
		refuses(got(m.StartRefused(f.ctx())), "--initial-cluster")
		m.Flags = flags
		gomega.Expect(got(f.cluster.RunTool(f.ctx(), cluster.Command{Path: string(m.Binary), Args: append(m.Args(), "--check-config")}))).To(exitWith(0))
		gomega.Expect(m.DataDir()).NotTo(gomega.BeAnExistingFile())

		f.members.restart(m)
		pinned := x509.NewCertPool()
		for _, side := range []string{"peer", "client"} {
			dir := filepath.Join(m.DataDir(), "fixtures", side)
			pinned.AddCert(got(tls.LoadX509KeyPair(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))).Leaf)
		}
		f.members.restart(m)
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pinned, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true}}
		gomega.Expect(f.http.get(client, secure+"/version")).To(gomega.HaveField("Status", http.StatusOK))
	})
}
