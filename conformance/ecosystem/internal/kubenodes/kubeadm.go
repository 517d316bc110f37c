//go:build linux

package kubenodes

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const adminConfig = "/etc/kubernetes/admin.conf"

// The checks before init and join are skipped, since they ask for systemd, cgroups
// and a registry. The kubelet's settings let it run with no cgroup of its own, on a
// disk of any fullness. The store is as kubeadm makes it by default.
const (
	initConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %[1]s}
nodeRegistration: {imagePullPolicy: Never, taints: []}
skipPhases: [preflight, addon]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %[2]s
controlPlaneEndpoint: %[1]s:6443
imageRepository: ` + Registry + `
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
evictionHard: {nodefs.available: "0%%", imagefs.available: "0%%"}
imageGCHighThresholdPercent: 100
`
	joinConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
controlPlane: {localAPIEndpoint: {advertiseAddress: %s}, certificateKey: %q}
discovery: {file: {kubeConfigPath: /run/discovery.conf}, tlsBootstrapToken: %q}
nodeRegistration: {imagePullPolicy: Never, taints: []}
skipPhases: [preflight]
`
	upgradeConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  kubernetesVersion: v%s
  imagePullPolicy: Never
  skipPhases: [addon]
  ignorePreflightErrors: [CoreDNSUnsupportedPlugins, CoreDNSMigration, CreateJob]
node: {imagePullPolicy: Never, skipPhases: [addon]}
`
)

// Init makes the node the first of a control plane, and its endpoint.
func (n *Node) Init(t *testing.T) {
	t.Helper()
	n.kubeadm(t, "init", initConfig, n.IP, strings.TrimSpace(n.Run(t, "kubeadm version --output=short")))
	n.AwaitReady(t)
}

// Join adds the node to the control plane that first has founded.
func (n *Node) Join(t *testing.T, first *Node) {
	t.Helper()
	key := strings.TrimSpace(first.Run(t, "kubeadm certs certificate-key"))
	first.Run(t, "kubeadm init phase upload-certs --upload-certs --certificate-key=%s", key)
	token := strings.TrimSpace(first.Run(t, "kubeadm token create"))
	discovery := first.Run(t, "kubectl --namespace=kube-public get configmap cluster-info --output=jsonpath={.data.kubeconfig}")
	require.NoError(t, os.WriteFile(n.Path("/run/discovery.conf"), []byte(discovery), 0o600))
	n.kubeadm(t, "join", joinConfig, n.IP, key, token)
	n.AwaitReady(t)
}

// Upgrade takes a control plane to a version, one node after another. Each kubelet
// keeps its version until it is restarted, when it may restart every pod.
func Upgrade(t *testing.T, nodes []*Node, version Version) {
	t.Helper()
	nodes[0].awaitJob(t)
	command := "upgrade apply --yes"
	for _, n := range nodes {
		n.Install(t, version)
		n.KeepLogs(t)
		n.kubeadm(t, command, upgradeConfig, version)
		n.AwaitReady(t)
		command = "upgrade node"
	}
}

// awaitJob runs a job to its end. kubeadm does so before an upgrade, but allows it only
// 15 seconds, in which a controller that has lost its lease may not be back.
func (n *Node) awaitJob(t *testing.T) {
	t.Helper()
	n.Run(t, "kubectl create job check --image=%s -- pause -v", n.pause)
	n.Run(t, "kubectl wait --for=condition=complete --timeout=%s job/check; kubectl delete job check", patience)
}

func (n *Node) kubeadm(t *testing.T, command, config string, values ...any) {
	t.Helper()
	require.NoError(t, os.WriteFile(n.Path("/run/kubeadm.yaml"), fmt.Appendf(nil, config, values...), 0o600))
	n.Run(t, "kubeadm %s --config=/run/kubeadm.yaml", command)
}

// Config returns an administrator's access to the node's own API server, with no limit on its rate.
func (n *Node) Config(t *testing.T) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("https://"+n.IP+":6443", n.Path(adminConfig))
	require.NoError(t, err)
	config.QPS = -1
	return config
}

// Client returns a client of the core API with [Node.Config].
func (n *Node) Client(t *testing.T) coreclient.CoreV1Interface {
	t.Helper()
	client, err := coreclient.NewForConfig(n.Config(t))
	require.NoError(t, err)
	return client
}

// AwaitReady waits until the node's API server and its kubelet are ready.
func (n *Node) AwaitReady(t *testing.T) {
	t.Helper()
	client := n.Client(t)
	Await(t, n.Name+" to be ready", func(ctx context.Context) error {
		if err := client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		node, err := client.Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("its conditions are %v", node.Status.Conditions)
	})
}
