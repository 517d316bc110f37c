package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// access is a way in which clients prove who they are.
type access struct {
	name    string
	options []option
}

var (
	authOff       = access{"auth off", nil}
	byPassword    = access{"simple tokens", []option{withAuth}}
	byJWT         = access{"JWTs", []option{withAuth, withJWT}}
	byCertificate = access{"certificates", []option{withAuth, withTLS}}

	accesses = []access{authOff, byPassword, byJWT, byCertificate}
)

// operator has the root role and no password, where clients come by certificate.
const operator = "operator"

func withJWT(c *cluster.Config) {
	signer := got(cluster.NewAuthority(filepath.Join(c.Dir, "jwt")))
	c.Flags = append(c.Flags, "--auth-token=jwt,sign-method=ES256,ttl=1h,priv-key="+signer.KeyFile)
}

// onOne returns the options for a cluster of one.
func (a access) onOne() []option { return append([]option{withSize(1)}, a.options...) }

// guarded is a move between two clusters of one, whose source has users, roles, and a
// client for each kind of user.
type guarded struct {
	*moving
	access access
	// lease has a key of alice's.
	lease   clientv3.LeaseID
	clients map[string]*caller
	// operatorKeys is set for byCertificate.
	operatorKeys cluster.KeyPair
}

// guardedSpec registers a spec that begins with a source that nothing follows yet.
func (s *suite) guardedSpec(from origin, a access, text string, labels ginkgo.Labels, body func(*guarded)) {
	s.moveSpec(from, fmt.Sprintf("with %s, %s", a.name, text), labels, func(m *moving) {
		g := &guarded{moving: m, access: a, clients: map[string]*caller{}}
		g.addUsers()
		g.lease = m.kv.leaseWithoutRenewal("/app/leased", longTTL)
		g.addClients()
		g.expectOpen()
		body(g)
	}, a.onOne()...)
}

// addUsers adds users even where auth is off, since a closing must keep those too.
func (g *guarded) addUsers() {
	ginkgo.GinkgoHelper()
	root := g.client()
	addAlice(g.fixture)
	got(root.RoleAdd(g.ctx(), "unused"))
	got(root.RoleGrantPermission(g.ctx(), "unused", "/unused", "", clientv3.PermissionType(clientv3.PermRead)))
	got(root.UserAddWithOptions(g.ctx(), operator, "", &clientv3.UserAddOptions{NoPassword: true}))
	got(root.UserGrantRole(g.ctx(), operator, "app"))
	if g.access.name == byCertificate.name {
		got(root.UserGrantRole(g.ctx(), operator, "root"))
	}
}

func (g *guarded) addClients() {
	ginkgo.GinkgoHelper()
	config := g.source.ClientConfig()
	switch g.access.name {
	case authOff.name:
		g.clients["a client with no login"] = newCaller(config)
	case byCertificate.name:
		authority := g.source.Authority()
		g.operatorKeys = got(authority.Issue(operator))
		config.Username, config.Password = "", ""
		for name, keys := range map[string]cluster.KeyPair{operator: g.operatorKeys, "alice": got(authority.Issue("alice"))} {
			config.TLS = authority.ClientTLS(keys)
			g.clients[name] = newCaller(config)
		}
	default:
		g.clients[cluster.RootUser] = newCaller(config)
		config.Username, config.Password = "alice", alicePassword
		g.clients["alice"] = newCaller(config)
	}
}

// follow starts a target with the source's kind of access, which it uses to follow too.
func (g *guarded) follow(options ...option) {
	ginkgo.GinkgoHelper()
	options = append(g.access.onOne(), options...)
	if g.access.name == byCertificate.name {
		options = append(options, withFlags("--follow-user=", "--follow-password-file=",
			"--follow-cert="+g.operatorKeys.CertFile, "--follow-key="+g.operatorKeys.KeyFile))
	}
	g.moving.follow(options...)
}

// sourceFlags returns rungctl's flags for the source, with what gave the root role there.
func (g *guarded) sourceFlags() []string {
	if g.access.name != byCertificate.name {
		return g.source.ClientFlags()
	}
	return []string{"--endpoints=" + strings.Join(g.source.Endpoints(), ","), "--cacert=" + g.source.Authority().CertFile,
		"--cert=" + g.operatorKeys.CertFile, "--key=" + g.operatorKeys.KeyFile}
}

// expectOpen requires the source to serve every client, which logs in again.
func (g *guarded) expectOpen() {
	ginkgo.GinkgoHelper()
	for name, client := range g.clients {
		must(client.logIn(g.ctx()))
		gomega.Expect(client.tryAll(g.ctx(), g.lease)).To(gomega.HaveEach(gomega.Succeed()), "the source refuses %s", name)
		if name != "alice" {
			must(client.backUp(g.ctx()))
		}
	}
	gomega.Expect(got(g.onSource().AlarmList(g.ctx())).Alarms).To(gomega.BeEmpty())
}

// expectClosed requires the source to refuse every client, with the token that it has and
// with any that it can get.
func (g *guarded) expectClosed() {
	ginkgo.GinkgoHelper()
	for name, client := range g.clients {
		for range 2 {
			expectRefused(name+" on the source", g.tryClosed(client))
			_ = client.logIn(g.ctx()) // a token that gives no right is as good as none
		}
	}
}

// tryClosed makes each request that a closed source must refuse.
func (g *guarded) tryClosed(client *caller) map[string]error {
	results := client.tryAll(g.ctx(), g.lease)
	if g.etcd != "" && g.access.name == byJWT.name && client.user == cluster.RootUser {
		// etcd cannot take root's role, and checks whether a JWT is outdated only for keys.
		delete(results, "a renewal")
		return results
	}
	results["a backup"] = client.backUp(g.ctx())
	return results
}

// awaitClosed is expectClosed for a closing that no command waits for.
func (g *guarded) awaitClosed() {
	ginkgo.GinkgoHelper()
	g.await("the source to be closed", func(s *admin.MoveStatus) bool {
		return s.Closed || s.Phase == admin.MoveFinalized && len(s.Problems) == 0
	})
	for name, client := range g.clients {
		g.eventually(func() error {
			_ = client.logIn(g.ctx()) // as in expectClosed
			return client.read(g.ctx(), false)
		}).Should(beRefusal(), "the source still serves %s", name)
	}
	g.expectClosed()
}

// enableAuth adds root to a cluster that has auth off, and turns it on.
func enableAuth(f *fixture, client *clientv3.Client) {
	ginkgo.GinkgoHelper()
	got(client.UserAdd(f.ctx(), cluster.RootUser, cluster.RootPassword))
	got(client.RoleAdd(f.ctx(), "root"))
	got(client.UserGrantRole(f.ctx(), cluster.RootUser, "root"))
	got(client.AuthEnable(f.ctx()))
}

// rootLoginFlags let a member follow a source that has turned auth on.
func rootLoginFlags(f *fixture) []string {
	ginkgo.GinkgoHelper()
	file := filepath.Join(f.dir, "password")
	must(os.WriteFile(file, []byte(cluster.RootPassword), 0o600))
	return []string{"--follow-user=" + cluster.RootUser, "--follow-password-file=" + file}
}

func (m *moving) accounts(of *cluster.Cluster) []string {
	ginkgo.GinkgoHelper()
	return got(faults.Accounts(m.ctx(), of))
}
