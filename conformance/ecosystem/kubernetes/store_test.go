//go:build linux

package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/rungkv/rung/conformance/ecosystem/internal/kubenodes"
	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
)

const (
	manifests = "/etc/kubernetes/manifests"
	pki       = "/etc/kubernetes/pki/etcd"
	dataDir   = "/var/lib/etcd"

	loadPrefix = "/registry/configmaps/" + loadNamespace + "/"

	clientFlags = "--endpoints=https://127.0.0.1:2379 --cacert=" + pki + "/ca.crt --cert=" + pki + "/healthcheck-client.crt --key=" + pki + "/healthcheck-client.key"
)

// inPod returns the line that runs a command in a node's etcd pod.
func inPod(n *kubenodes.Node, command string) string {
	return fmt.Sprintf("kubectl --namespace=kube-system exec etcd-%s -- %s", n.Name, command)
}

// image returns the image in a node's manifest of a static pod.
func image(t *testing.T, n *kubenodes.Node, pod string) string {
	text, err := os.ReadFile(n.Path(manifests + "/" + pod + ".yaml"))
	require.NoError(t, err)
	var manifest corev1.Pod
	require.NoError(t, yaml.Unmarshal(text, &manifest))
	return manifest.Spec.Containers[0].Image
}

// setImage changes one line of a node's etcd.yaml, and waits for the new pod.
func setImage(t *testing.T, n *kubenodes.Node, name string) {
	t.Helper()
	n.KeepLogs(t)
	changed := time.Now()
	n.Run(t, "sed -i 's|image: .*|image: %s|' %s/etcd.yaml", name, manifests)
	awaitStore(t, n, changed)
}

// awaitStore waits for a ready container of the node's etcd.yaml that has started since some time, and returns its ID.
func awaitStore(t *testing.T, n *kubenodes.Node, since time.Time) (container string) {
	t.Helper()
	pods, want := n.Client(t).Pods("kube-system"), image(t, n, "etcd")
	kubenodes.Await(t, want+" on "+n.Name, func(ctx context.Context) error {
		pod, err := pods.Get(ctx, "etcd-"+n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, status := range pod.Status.ContainerStatuses {
			running := status.State.Running
			if pod.Spec.Containers[0].Image == want && status.Ready && running != nil && running.StartedAt.Unix() >= since.Unix() {
				container = status.ContainerID
				return nil
			}
		}
		return fmt.Errorf("the pod has the image %s and the status %v", pod.Spec.Containers[0].Image, pod.Status.ContainerStatuses)
	})
	n.AwaitReady(t)
	return container
}

// etcdctl runs a command of etcd's own tool on a node, and decodes its answer.
func etcdctl(t *testing.T, n *kubenodes.Node, command string, answer any) {
	t.Helper()
	output := n.Run(t, "%q %s %s --command-timeout=1m --write-out=json", rig.EtcdTool(t, "etcdctl"), clientFlags, command)
	require.NoError(t, json.Unmarshal([]byte(output), answer))
}

// stored reads the load's objects from a node's store, past the API server's cache.
func stored(t *testing.T, n *kubenodes.Node) objects {
	t.Helper()
	var answer pb.RangeResponse
	etcdctl(t, n, "get --prefix --keys-only "+loadPrefix, &answer)
	found := objects{}
	for _, kv := range answer.Kvs {
		found[path.Base(string(kv.Key))] = kv.ModRevision
	}
	return found
}

// voters returns the names of the store's members, none of which may be a learner.
func voters(t *testing.T, n *kubenodes.Node) (names []string) {
	t.Helper()
	var answer pb.MemberListResponse
	etcdctl(t, n, "member list", &answer)
	for _, member := range answer.Members {
		require.False(t, member.IsLearner, member.Name)
		names = append(names, member.Name)
	}
	return names
}

// awaitPhase waits until "rungctl status", in a node's pod, shows a phase of the move.
func awaitPhase(t *testing.T, n *kubenodes.Node, phase string) {
	t.Helper()
	kubenodes.Await(t, "the phase "+phase, func(ctx context.Context) error {
		output, err := n.Try(ctx, inPod(n, "rungctl status -w json "+clientFlags))
		if err != nil {
			return err
		}
		var status struct{ Move struct{ Phase string } }
		require.NoError(t, json.Unmarshal([]byte(output), &status))
		if status.Move.Phase != phase {
			return fmt.Errorf("the status is %s", output)
		}
		return nil
	})
}

// etcdProcesses counts the processes of real etcd on a node.
func etcdProcesses(t *testing.T, n *kubenodes.Node) (count int) {
	processes, err := os.ReadDir(n.Path("/proc"))
	require.NoError(t, err)
	for _, process := range processes {
		// Rung is started as etcd too, but through a link.
		if program, err := os.Readlink(n.Path("/proc/" + process.Name() + "/exe")); err == nil && path.Base(program) == "etcd" {
			count++
		}
	}
	return count
}
