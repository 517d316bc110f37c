//go:build linux

package kubernetes

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/kubenodes"
	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
)

// backUpAndRestore follows the runbook for etcd under kubeadm, with etcd's own tools.
func (c *controlPlane) backUpAndRestore(t *testing.T) {
	first, snapshot := c.nodes[0], t.TempDir()+"/snapshot.db"
	saved := c.check(t, "the last step before the backup")
	first.Run(t, "%s", inPod(first, "etcdctl "+clientFlags+" snapshot save "+dataDir+"/snapshot.db"))
	first.Run(t, "%s", inPod(first, "etcdutl snapshot status "+dataDir+"/snapshot.db"))
	first.Run(t, "mv %s/snapshot.db %q", dataDir, snapshot)
	later := c.check(t, "the backup")
	c.load.stop()

	var founders []string
	for _, n := range c.nodes {
		founders = append(founders, n.Name+"="+peerURL(n))
		n.KeepLogs(t)
		n.Run(t, "mkdir /etc/kubernetes/stopped; mv %s/*.yaml /etc/kubernetes/stopped", manifests)
	}
	for _, n := range c.nodes {
		awaitNoContainers(t, n)
		n.Run(t, "mv %[1]s %[1]s.old", dataDir)
		n.Run(t, "%q snapshot restore %q --data-dir=%s --name=%s --initial-cluster=%s --initial-advertise-peer-urls=%s --bump-revision=1000000000 --mark-compacted",
			rig.EtcdTool(t, "etcdutl"), snapshot, dataDir, n.Name, strings.Join(founders, ","), peerURL(n))
	}
	restored := time.Now()
	for _, n := range c.nodes {
		n.Run(t, "systemctl restart kubelet; mv /etc/kubernetes/stopped/*.yaml %s", manifests)
	}
	for _, n := range c.nodes {
		awaitStore(t, n, restored)
	}

	for _, n := range c.nodes {
		found := stored(t, n)
		require.NoError(t, saved.within(found), "on %s", n.Name)
		// This loss is meant. It shows that the checks would see another.
		require.Error(t, later.within(found), "%s has what was written after the backup", n.Name)
	}
	c.load = startLoad(t, c.nodes)
	for name, version := range c.check(t, "the restore") {
		require.Greater(t, version, int64(1_000_000_000), name)
	}
	c.requireEtcdProcesses(t, 0)
}

func peerURL(n *kubenodes.Node) string { return "https://" + n.IP + ":2380" }

func awaitNoContainers(t *testing.T, n *kubenodes.Node) {
	t.Helper()
	kubenodes.Await(t, "the control plane to stop on "+n.Name, func(ctx context.Context) error {
		tasks, err := n.Try(ctx, "ctr --namespace k8s.io tasks list --quiet")
		if err == nil && tasks != "" {
			return fmt.Errorf("these still run: %s", tasks)
		}
		return err
	})
}
