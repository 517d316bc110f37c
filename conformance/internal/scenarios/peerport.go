package scenarios

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// peerPortSpecs cover what the peer port shows, and to whom.
func (s *suite) peerPortSpecs() {
	s.spec("lists the members on the peer port", tags(Quick, Etcd), func(f *fixture) {
		m := f.setup.startSingle()
		gomega.Expect(f.http.expectPage(m.PeerURL()+"/members", http.StatusOK)).To(gomega.Equal(
			fmt.Sprintf(`[{"id":%d,"peerURLs":[%q],"name":%q,"clientURLs":[%q]}]`+"\n", m.ID(), m.PeerURL(), m.Name, m.ClientURL())))
	})

	s.spec("keeps a plain peer port closed that is meant to demand certificates, and starts so only alone", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withFlags("--peer-client-cert-auth"))
		f.kv.put("served", "")
		gomega.Expect(f.http.get(f.cluster.HTTPClient(), m.PeerURL()+"/version")).Error().To(gomega.MatchError(syscall.ECONNREFUSED))

		got(f.client().MemberAddAsLearner(f.ctx(), []string{"http://127.0.0.1:1"}))
		must(m.Stop(f.ctx()))
		refuses(got(m.StartRefused(f.ctx())), "--peer-client-cert-auth", "no peer URL is https")
	})

	s.spec("answers no browser on the routes by which members join", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		for route, method := range map[string]string{"members": http.MethodGet, "admit": http.MethodPost, "snapshot": http.MethodGet} {
			for name, value := range map[string]string{"Origin": "http://page.test", "Accept-Language": "en"} {
				request := got(http.NewRequestWithContext(f.ctx(), method, m.PeerURL()+"/rung/join/"+route, nil))
				request.Header.Set(name, value)
				response := got(f.cluster.HTTPClient().Do(request))
				must(response.Body.Close())
				gomega.Expect(response.StatusCode).To(gomega.Equal(http.StatusForbidden), "%s with %s", route, name)
			}
		}
	})

	s.spec("answers no peer route for another host's public certificate", tags(Quick), func(f *fixture) {
		m := f.setup.createSingle(withTLS)
		authority := f.cluster.Authority()
		m.Env = []string{"SSL_CERT_FILE=" + authority.CertFile}
		m.Flags = []string{"--peer-trusted-ca-file=", "--peer-client-cert-auth=false"}
		f.members.restart(m)
		stranger := httpsClient(f, got(authority.IssueForHost("shop.invalid")))
		for _, route := range []string{"/", "/version", "/members", "/rung/peer", "/rung/join/members", "/rung/join/admit", "/rung/join/snapshot"} {
			gomega.Expect(f.http.get(stranger, m.PeerURL()+route)).Error().To(gomega.HaveOccurred(), route)
		}
		gomega.Expect(m.Log()).To(haveLineWith("refused a peer", "shop.invalid"))
		f.http.expectPage(m.PeerURL()+"/version", http.StatusOK)
	})

	s.spec("admits a member on a new host to a cluster without a CA file, also where it is not yet known", nil, func(f *fixture) {
		c := f.setup.create(s.newest(), withTLS, withFlags("--peer-trusted-ca-file=", "--peer-client-cert-auth=false"))
		settings := f.settings(s.newest())
		settings.Env = []string{"SSL_CERT_FILE=" + c.Authority().CertFile}
		for _, m := range c.Members() {
			m.Env = settings.Env
		}
		must(c.Start(f.ctx()))
		first, lagging := c.Members()[0], c.Members()[2]
		added := got(c.Add(f.ctx(), settings, cluster.Learner))
		must(lagging.Stop(f.ctx()))
		named, keys := strings.Replace(added.PeerURL(), "127.0.0.1", "localhost", 1), got(c.Authority().IssueForHost("localhost"))
		got(got(first.Client(f.ctx())).MemberUpdate(f.ctx(), added.ID(), []string{named}))
		added.Flags = []string{"--peer-cert-file=" + keys.CertFile, "--peer-key-file=" + keys.KeyFile, "--initial-advertise-peer-urls=" + named,
			"--initial-cluster=" + first.Name + "=" + first.PeerURL() + "," + added.Name + "=" + named}
		f.members.restart(added)

		// On a port that nobody dials, the lagging member hears nothing from the leader.
		elsewhere := "https://" + got(c.SpareAddress())
		lagging.Flags = []string{"--listen-peer-urls=" + elsewhere}
		must(lagging.Start())
		f.eventually(func() (page, error) { return f.http.get(httpsClient(f, keys), elsewhere+"/members") }).
			Should(gomega.HaveField("Body", gomega.ContainSubstring(added.PeerURL())))
	})

	s.spec("moves its peers to TLS with one restart each, and fails no request", nil, func(f *fixture) {
		c := f.setup.startLoaded(s.newest())
		authority := newAuthority()
		keys := got(authority.Issue("peer"))
		for _, m := range c.Members() {
			secure := strings.Replace(m.PeerURL(), "http", "https", 1)
			got(f.client().MemberUpdate(f.ctx(), m.ID(), []string{secure}))
			m.Flags = []string{"--listen-peer-urls=" + secure, "--initial-advertise-peer-urls=" + secure, "--peer-client-cert-auth",
				"--peer-cert-file=" + keys.CertFile, "--peer-key-file=" + keys.KeyFile, "--peer-trusted-ca-file=" + authority.CertFile}
			f.members.restart(m)
		}
		f.check.finishPlanned()
	})
}
