package kubeadm

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// nodeIP stands in the manifests, since kubeadm advertises no loopback address.
// It is replaced before a command runs.
const nodeIP = "192.0.2.1"

const configuration = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: ` + nodeIP + `}
nodeRegistration: {name: node, criSocket: "unix://%[1]s/none"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
# With no version, kubeadm asks the internet for one.
kubernetesVersion: %[2]s
certificatesDir: %[1]s/pki
etcd: %[3]s
`

// certificates maps kubeadm's name for each certificate of the store to its files.
var certificates = map[string]string{
	"etcd-server":             "etcd/server",
	"etcd-peer":               "etcd/peer",
	"etcd-healthcheck-client": "etcd/healthcheck-client",
	"apiserver-etcd-client":   "apiserver-etcd-client",
}

// kubeadm is the program, confined to a directory. "certs renew all" is never run,
// because it would rewrite the kubeconfig files in /etc/kubernetes too.
type kubeadm struct {
	program, dir string
}

// newKubeadm issues the certificates of a cluster with the default etcd.
func newKubeadm(ctx context.Context, t *testing.T) kubeadm {
	k := kubeadm{rig.Installed(t, "kubeadm", "KUBEADM", "micromamba create -p DIR -c conda-forge kubernetes-server"), t.TempDir()}
	k.configure(ctx, t, "{local: {}}")
	k.run(ctx, t, "init", "phase", "certs", "etcd-ca")
	for name := range certificates {
		k.run(ctx, t, "init", "phase", "certs", name)
	}
	return k
}

// configure sets the part "etcd" of the cluster's configuration.
func (k kubeadm) configure(ctx context.Context, t *testing.T, etcd string) {
	version, err := cluster.Command{Path: k.program, Args: []string{"version", "--output=short"}, Log: filepath.Join(t.TempDir(), "version.log")}.Run(ctx)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(k.dir, "kubeadm.yaml"), fmt.Appendf(nil, configuration, k.dir, version.Output, etcd), 0o600))
}

func (k kubeadm) run(ctx context.Context, t *testing.T, args ...string) {
	t.Helper()
	exit, err := cluster.Command{
		Path: k.program, Args: append(args, "--config=kubeadm.yaml"), Dir: k.dir,
		Env: []string{"KUBEADM_INIT_DRYRUN_DIR=" + k.dir}, Log: filepath.Join(k.dir, "kubeadm.log"),
	}.Run(ctx)
	require.NoError(t, err)
	require.Zero(t, exit.Code, "kubeadm %v: %s", args, exit)
}

// container returns what a phase of "kubeadm init" puts into a static pod.
// "kubeadm upgrade" writes the manifests with the same code.
func (k kubeadm) container(ctx context.Context, t *testing.T, pod string, phase ...string) corev1.Container {
	t.Helper()
	k.run(ctx, t, slices.Concat([]string{"init", "phase"}, phase, []string{"--dry-run"})...)
	text, err := os.ReadFile(filepath.Join(k.dir, pod+".yaml"))
	require.NoError(t, err)
	var manifest corev1.Pod
	require.NoError(t, yaml.Unmarshal(text, &manifest))
	require.Len(t, manifest.Spec.Containers, 1)
	return manifest.Spec.Containers[0]
}

func (k kubeadm) file(name string) string { return filepath.Join(k.dir, "pki", name) }

// keyPair reads the files of one of the [certificates].
func (k kubeadm) keyPair(t *testing.T, name string) tls.Certificate {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(k.file(certificates[name]+".crt"), k.file(certificates[name]+".key"))
	require.NoError(t, err)
	return pair
}

// clientTLS trusts the store's authority, and presents one of the [certificates].
func (k kubeadm) clientTLS(t *testing.T, name string) *tls.Config {
	t.Helper()
	authority, err := os.ReadFile(k.file("etcd/ca.crt"))
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{k.keyPair(t, name)}}
	require.True(t, config.RootCAs.AppendCertsFromPEM(authority))
	return config
}
