//go:build linux

package kubernetes

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/kubenodes"
	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
)

const (
	// release is the one whose image "make kubernetes-nodes" builds.
	release   = "3.7.200"
	rungImage = kubenodes.Registry + "/rung:" + release
	// kubeadmImage is the same image, under a name that kubeadm can be told.
	kubeadmRepository = kubenodes.Registry + "/rung"
	kubeadmImage      = kubeadmRepository + "/etcd:" + release
)

func TestMain(m *testing.M) { os.Exit(kubenodes.Main(m)) }

// TestOneNode starts from etcd 3.5, which Kubernetes 1.33 installs.
func TestOneNode(t *testing.T) {
	c := newControlPlane(t, 1, "1.33.4")
	c.tryRung(t)
	c.replaceForGood(t)
	c.renewCertificates(t)
	c.upgrade(t, "1.34.3")
	c.backUpAndRestore(t)
	c.plantLoss(t)
}

// TestThreeNodes starts from etcd 3.6, which Kubernetes 1.34 installs.
func TestThreeNodes(t *testing.T) {
	c := newControlPlane(t, 3, "1.34.0")
	c.tryRung(t)
	c.replaceForGood(t)
	c.renewCertificates(t)
	c.resetAndJoin(t)
	c.upgrade(t, "1.34.3")
	c.backUpAndRestore(t)
}

// controlPlane is a cluster of kubeadm's, under load.
type controlPlane struct {
	nodes []*kubenodes.Node
	load  *load
}

func newControlPlane(t *testing.T, size int, version kubenodes.Version) *controlPlane {
	c := &controlPlane{nodes: kubenodes.Boot(t, size, version)}
	for i, n := range c.nodes {
		n.Import(t, kubenodes.Fetched(t, "images", "rung-"+release+".tar"))
		if i == 0 {
			n.Init(t)
		} else {
			n.Join(t, c.nodes[0])
		}
	}
	c.load = startLoad(t, c.nodes)
	c.check(t, "starting on etcd")
	c.requireEtcdProcesses(t, 1)
	return c
}

// check requires that the API servers and each member of the store have all that was acknowledged, which it returns.
func (c *controlPlane) check(t *testing.T, after string) objects {
	t.Helper()
	acknowledged := c.load.check(t, after)
	for _, n := range c.nodes {
		require.NoError(t, acknowledged.within(stored(t, n)), "the store on %s after %s", n.Name, after)
	}
	return acknowledged
}

// tryRung goes as far as the cut-over, and all the way back.
func (c *controlPlane) tryRung(t *testing.T) {
	etcdImage := image(t, c.nodes[0], "etcd")
	c.swap(t, rungImage)
	awaitPhase(t, c.nodes[0], "following")
	c.move(t, "cutover")
	awaitPhase(t, c.nodes[0], "trailing")
	c.move(t, "back")
	awaitPhase(t, c.nodes[0], "following")
	c.swap(t, etcdImage)
}

func (c *controlPlane) replaceForGood(t *testing.T) {
	c.swap(t, kubeadmImage)
	awaitPhase(t, c.nodes[0], "following")
	c.move(t, "cutover")
	c.requireEtcdProcesses(t, 1)
	c.move(t, "finalize")
	c.requireEtcdProcesses(t, 0)
	c.tellKubeadm(t)
	for _, n := range c.nodes {
		n.Run(t, "rm -r %s/etcd-member", dataDir)
	}
	c.check(t, "deleting etcd's files")
}

// swap changes the store's image on one node after another.
func (c *controlPlane) swap(t *testing.T, image string) {
	t.Helper()
	for _, n := range c.nodes {
		c.load.disturbed(t, func() { setImage(t, n, image) })
		c.check(t, "starting "+image+" on "+n.Name)
	}
}

// move takes a step of the move, which may fail no request, end no watch and restart no container.
func (c *controlPlane) move(t *testing.T, step string) {
	t.Helper()
	before := c.containers(t)
	c.nodes[0].Run(t, "%s", inPod(c.nodes[0], "rungctl move "+step+" "+clientFlags))
	c.check(t, step)
	require.Equal(t, before, c.containers(t), "the store's containers after %s", step)
}

// containers waits until the store is ready on every node, and returns the IDs of its containers.
func (c *controlPlane) containers(t *testing.T) (ids []string) {
	t.Helper()
	for _, n := range c.nodes {
		ids = append(ids, awaitStore(t, n, time.Time{}))
	}
	return ids
}

// plantLoss shows that the load would notice a lost write. It is of no use afterwards.
func (c *controlPlane) plantLoss(t *testing.T) {
	acknowledged := c.check(t, "the last step")
	lost := slices.Min(slices.Collect(maps.Keys(acknowledged)))
	c.nodes[0].Run(t, "%q %s del %s%s", rig.EtcdTool(t, "etcdctl"), clientFlags, loadPrefix, lost)
	require.ErrorContains(t, acknowledged.within(stored(t, c.nodes[0])), lost)
	kubenodes.Await(t, "the watch to notice the loss", func(context.Context) error {
		c.load.mu.Lock()
		defer c.load.mu.Unlock()
		if c.load.fault == nil {
			return errors.New("it reports nothing")
		}
		require.ErrorContains(t, c.load.fault, lost)
		return nil
	})
}

func (c *controlPlane) requireEtcdProcesses(t *testing.T, want int) {
	t.Helper()
	for _, n := range c.nodes {
		require.Equal(t, want, etcdProcesses(t, n), "processes of etcd on %s", n.Name)
	}
}
