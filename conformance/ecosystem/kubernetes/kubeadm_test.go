//go:build linux

package kubernetes

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/rungkv/rung/conformance/ecosystem/internal/kubenodes"
)

// tellKubeadm names Rung's image in kubeadm's configuration, from which upgrade and join write etcd.yaml.
func (c *controlPlane) tellKubeadm(t *testing.T) {
	const key = "ClusterConfiguration"
	client := c.nodes[0].Client(t).ConfigMaps("kube-system")
	item, err := client.Get(t.Context(), "kubeadm-config", metav1.GetOptions{})
	require.NoError(t, err)
	var config map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(item.Data[key]), &config))
	require.NoError(t, unstructured.SetNestedField(config, kubeadmRepository, "etcd", "local", "imageRepository"))
	require.NoError(t, unstructured.SetNestedField(config, release, "etcd", "local", "imageTag"))
	text, err := yaml.Marshal(config)
	require.NoError(t, err)
	item.Data[key] = string(text)
	_, err = client.Update(t.Context(), item, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// renewCertificates requires that the store presents the new certificates with no restart.
func (c *controlPlane) renewCertificates(t *testing.T) {
	before := c.containers(t)
	for _, n := range c.nodes {
		old := keyPair(t, n, "server")
		n.Run(t, "kubeadm certs renew all")
		require.NotEqual(t, old.Certificate, keyPair(t, n, "server").Certificate)
		awaitCertificates(t, n)
	}
	c.check(t, "renewing the certificates")
	require.Equal(t, before, c.containers(t))
}

func keyPair(t *testing.T, n *kubenodes.Node, name string) tls.Certificate {
	pair, err := tls.LoadX509KeyPair(n.Path(pki+"/"+name+".crt"), n.Path(pki+"/"+name+".key"))
	require.NoError(t, err)
	return pair
}

// awaitCertificates waits until a node's store presents the certificates that are in its files.
func awaitCertificates(t *testing.T, n *kubenodes.Node) {
	t.Helper()
	authority, err := os.ReadFile(n.Path(pki + "/ca.crt"))
	require.NoError(t, err)
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{keyPair(t, n, "peer")}}}
	require.True(t, dialer.Config.RootCAs.AppendCertsFromPEM(authority))
	for name, port := range map[string]string{"server": "2379", "peer": "2380"} {
		want := keyPair(t, n, name).Leaf
		kubenodes.Await(t, n.Name+" to present "+name+".crt", func(ctx context.Context) error {
			conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(n.IP, port))
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			if !conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(want) {
				return errors.New("it presents another")
			}
			return nil
		})
	}
}

// upgrade requires that kubeadm upgrades Kubernetes, and leaves Rung as its store.
func (c *controlPlane) upgrade(t *testing.T, version kubenodes.Version) {
	c.load.disturbed(t, func() { kubenodes.Upgrade(t, c.nodes, version) })
	for _, n := range c.nodes {
		require.Equal(t, kubenodes.Registry+"/kube-apiserver:v"+string(version), image(t, n, "kube-apiserver"))
		require.Equal(t, kubeadmImage, image(t, n, "etcd"))
		awaitStore(t, n, time.Time{})
		awaitCertificates(t, n)
	}
	c.check(t, "kubeadm upgrade")
	c.requireEtcdProcesses(t, 0)
}

// resetAndJoin takes the last node out of the control plane, and adds it again with no data.
func (c *controlPlane) resetAndJoin(t *testing.T) {
	all, first, last := c.nodes, c.nodes[0], c.nodes[len(c.nodes)-1]
	names := voters(t, first)
	earlier := c.check(t, "listing the members")
	c.load.stop()
	c.nodes = all[:len(all)-1]
	c.load = startLoad(t, c.nodes)

	last.KeepLogs(t)
	// The member that leaves may be the leader.
	c.load.disturbed(t, func() { last.Run(t, "kubeadm reset --force") })
	first.Run(t, "kubectl delete node %s", last.Name)
	require.ElementsMatch(t, names, append(voters(t, first), last.Name))
	require.Empty(t, last.Run(t, "ls -A %s", dataDir))
	c.check(t, "kubeadm reset")

	last.Join(t, first)
	c.nodes = all
	require.Equal(t, kubeadmImage, image(t, last, "etcd"))
	require.ElementsMatch(t, names, voters(t, first))
	c.check(t, "kubeadm join")
	require.NoError(t, earlier.within(stored(t, last)))
	c.requireEtcdProcesses(t, 0)

	c.load.stop()
	c.load = startLoad(t, c.nodes)
}
