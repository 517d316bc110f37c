package kubeadm

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// recipe is the part "etcd" of kubeadm's configuration after a move.
const recipe = "{local: {imageRepository: registry.example/rung, imageTag: 3.7.200, dataDir: /var/lib/rung}}"

func TestRungTakesEtcdsPlaceAndIsRenewed(t *testing.T) {
	rig.EachRung(t, func(t *testing.T, subject rig.Subject) {
		ctx := rig.Context(t)
		c := newControlPlane(ctx, t, subject)
		etcd := c.startEtcd(ctx, t)
		c.put(ctx, t, etcd[0], "etcd")

		rung := c.startFollowing(ctx, t, etcd)
		c.put(ctx, t, rung[0], "following")
		c.move(ctx, t, rung[0], "cutover")
		c.put(ctx, t, rung[0], "trailing")
		_, err := c.client(t, etcd[0]).Get(ctx, "etcd")
		require.ErrorContains(t, err, "etcdserver:", "etcd is open to kube-apiserver's certificate")
		// Otherwise the kubelet would restart the way back over and over.
		c.awaitProbes(ctx, t, etcd...)

		c.move(ctx, t, rung[0], "finalize")
		for _, p := range etcd {
			p.stop(ctx, t)
		}
		c.takeOver(ctx, t, rung)
		c.renew(ctx, t, rung)

		c.put(ctx, t, rung[0], "renewed")
		for _, p := range rung {
			found, err := c.client(t, p).Get(ctx, "", clientv3.WithPrefix())
			require.NoError(t, err)
			require.Len(t, found.Kvs, 4)
		}
	})
}

// TestExternalStoreIsNotRenewed shows why the recipe keeps the store local.
func TestExternalStoreIsNotRenewed(t *testing.T) {
	ctx := rig.Context(t)
	k := newKubeadm(ctx, t)
	k.configure(ctx, t, fmt.Sprintf(`{external: {endpoints: ["https://127.0.0.1:2479"], caFile: %q, certFile: %q, keyFile: %q}}`,
		k.file("etcd/ca.crt"), k.file("apiserver-etcd-client.crt"), k.file("apiserver-etcd-client.key")))
	for name := range certificates {
		before := k.keyPair(t, name)
		k.run(ctx, t, "certs", "renew", name)
		require.Equal(t, before.Certificate, k.keyPair(t, name).Certificate, name)
	}
}

// controlPlane is three nodes, which share one set of certificates.
type controlPlane struct {
	kubeadm
	nodes []node
	rung  cluster.Settings
	// tools is never started. It reserves the ports, runs rungctl and polls.
	tools *cluster.Cluster
}

func newControlPlane(ctx context.Context, t *testing.T, subject rig.Subject) *controlPlane {
	members := subject.Members(t, 1, rig.Newest)
	c := &controlPlane{kubeadm: newKubeadm(ctx, t), rung: members[0], tools: rig.New(t, cluster.Config{Members: members})}
	for _, name := range []string{"node1", "node2", "node3"} {
		c.nodes = append(c.nodes, node{name: name, dir: t.TempDir(), usual: freePorts(t, c.tools), spare: freePorts(t, c.tools)})
	}
	return c
}

// each joins a text for every node with commas.
func (c *controlPlane) each(text func(node) string) string {
	var texts []string
	for _, n := range c.nodes {
		texts = append(texts, text(n))
	}
	return strings.Join(texts, ",")
}

func (c *controlPlane) startEtcd(ctx context.Context, t *testing.T) (pods []*pod) {
	spec := c.container(ctx, t, "etcd", "etcd", "local")
	_, tag, _ := strings.Cut(spec.Image, ":")
	// kubeadm writes the flags for the etcd that it would pull.
	server := rig.Etcd.Binary(t, cluster.Release(tag[:len("3.6")]))
	founders := c.each(func(n node) string { return n.name + "=https://" + n.usual.peer })
	for _, n := range c.nodes {
		pods = append(pods, n.start(t, server, spec, n.usual, "--initial-cluster="+founders))
	}
	c.awaitProbes(ctx, t, pods...)
	return pods
}

// startFollowing starts Rung on a copy of etcd's manifest.
func (c *controlPlane) startFollowing(ctx context.Context, t *testing.T, etcd []*pod) (pods []*pod) {
	for i, n := range c.nodes {
		pods = append(pods, n.start(t, c.rung.Binary, etcd[i].spec, n.spare,
			"--backend="+c.rung.Backend, "--consensus="+c.rung.Consensus, "--data-dir="+n.dir+"/rung",
			"--initial-cluster="+c.each(func(n node) string { return n.name + "=https://" + n.spare.peer }),
			"--follow="+c.each(func(n node) string { return "https://" + n.usual.client }),
			"--follow-cacert="+c.file("etcd/ca.crt"),
			"--follow-cert="+c.file("etcd/healthcheck-client.crt"), "--follow-key="+c.file("etcd/healthcheck-client.key")))
	}
	c.awaitProbes(ctx, t, pods...)
	return pods
}

// takeOver restarts each member as the pod that kubeadm writes from the recipe.
func (c *controlPlane) takeOver(ctx context.Context, t *testing.T, rung []*pod) {
	c.configure(ctx, t, recipe)
	spec := c.container(ctx, t, "etcd", "etcd", "local")
	require.Equal(t, "registry.example/rung/etcd:3.7.200", spec.Image)
	require.Contains(t, c.container(ctx, t, "kube-apiserver", "control-plane", "apiserver").Command, "--etcd-servers=https://127.0.0.1:2379")

	for i, n := range c.nodes {
		client := c.client(t, rung[i])
		list, err := client.MemberList(ctx)
		require.NoError(t, err)
		own := slices.IndexFunc(list.Members, func(m *pb.Member) bool { return m.Name == n.name })
		_, err = client.MemberUpdate(ctx, list.Members[own].ID, []string{"https://" + n.usual.peer})
		require.NoError(t, err)
		rung[i].stop(ctx, t)
		rung[i] = n.start(t, c.rung.Binary, spec, n.usual)
		c.awaitProbes(ctx, t, rung...)
	}

	// kubeadm finds the members in this list before an upgrade or a join.
	client := c.client(t, rung[0])
	require.NoError(t, client.Sync(ctx))
	require.ElementsMatch(t, strings.Split(c.each(func(n node) string { return "https://" + n.usual.client }), ","), client.Endpoints())
}

// renew requires that kubeadm renews every certificate, and that the running
// members present the new ones.
func (c *controlPlane) renew(ctx context.Context, t *testing.T, rung []*pod) {
	for name := range certificates {
		before := c.keyPair(t, name)
		c.run(ctx, t, "certs", "renew", name)
		require.NotEqual(t, before.Leaf.SerialNumber, c.keyPair(t, name).Leaf.SerialNumber, name)
	}
	dialer := tls.Dialer{Config: c.clientTLS(t, "etcd-peer")}
	for _, p := range rung {
		for name, address := range map[string]string{"etcd-server": p.client, "etcd-peer": p.peer} {
			want := c.keyPair(t, name).Leaf
			require.NoError(t, c.tools.Await(ctx, "the renewed "+name, func(ctx context.Context) error {
				conn, err := dialer.DialContext(ctx, "tcp", address)
				if err != nil {
					return err
				}
				defer func() { _ = conn.Close() }()
				if !conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(want) {
					return errors.New("another is presented")
				}
				return nil
			}))
		}
	}
}

func (c *controlPlane) awaitProbes(ctx context.Context, t *testing.T, pods ...*pod) {
	t.Helper()
	for _, p := range pods {
		require.NoError(t, c.tools.Await(ctx, "a pod to pass its probes", func(ctx context.Context) error {
			require.False(t, p.process.Exited(), "its server has exited")
			return p.passesProbes(ctx)
		}))
	}
}

// client connects as kube-apiserver does.
func (c *controlPlane) client(t *testing.T, to *pod) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://" + to.client}, TLS: c.clientTLS(t, "apiserver-etcd-client"), Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *controlPlane) put(ctx context.Context, t *testing.T, to *pod, key string) {
	t.Helper()
	_, err := c.client(t, to).Put(ctx, key, "")
	require.NoError(t, err)
}

func (c *controlPlane) move(ctx context.Context, t *testing.T, to *pod, step string) {
	t.Helper()
	exit, err := c.tools.RunTool(ctx, rig.Rungctl(t, "move", step, "--endpoints=https://"+to.client, "--cacert="+c.file("etcd/ca.crt"),
		"--cert="+c.file("etcd/healthcheck-client.crt"), "--key="+c.file("etcd/healthcheck-client.key")))
	require.NoError(t, err)
	require.Zero(t, exit.Code, "%s", exit)
}
