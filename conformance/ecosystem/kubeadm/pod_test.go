package kubeadm

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// ports are free addresses that stand for a node's 2379, 2380 and 2381, or for
// the three on which Rung starts.
type ports struct{ client, peer, metrics string }

func freePorts(t *testing.T, reserver *cluster.Cluster) ports {
	var p ports
	for _, address := range []*string{&p.client, &p.peer, &p.metrics} {
		var err error
		*address, err = reserver.SpareAddress()
		require.NoError(t, err)
	}
	return p
}

// pod is the running command of a manifest.
type pod struct {
	ports
	spec    corev1.Container
	process *cluster.Process
}

// node is a control-plane node. Its directory stands for /var/lib.
type node struct {
	name, dir string
	// usual are the ports that kubeadm assigns.
	usual, spare ports
}

// start runs a container's arguments, and then the flags, with a server.
func (n node) start(t *testing.T, server cluster.Binary, spec corev1.Container, on ports, flags ...string) *pod {
	t.Helper()
	local := strings.NewReplacer(
		"127.0.0.1:2379,https://"+nodeIP+":2379", on.client, nodeIP+":2379", on.client, nodeIP+":2380", on.peer, "127.0.0.1:2381", on.metrics,
		"=/var/lib", "="+n.dir, "=node", "="+n.name,
	)
	var args []string
	for _, arg := range spec.Command[1:] {
		args = append(args, local.Replace(arg))
	}
	require.NotContains(t, strings.Join(args, " "), nodeIP)
	log := filepath.Join(t.TempDir(), n.name+"-"+filepath.Base(string(server))+".log")
	process, err := cluster.Command{Path: string(server), Args: append(args, flags...), Log: log}.Start()
	require.NoError(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			rig.PrintLogs(t, log)
		}
	})
	return &pod{ports: on, spec: spec, process: process}
}

func (p *pod) stop(ctx context.Context, t *testing.T) {
	t.Helper()
	p.process.Signal(syscall.SIGTERM)
	_, err := p.process.Wait(ctx)
	require.NoError(t, err)
}

// probe does what the kubelet does with one of the container's probes.
func (p *pod) probe(ctx context.Context, probe *corev1.Probe) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(probe.TimeoutSeconds)*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.metrics+probe.HTTPGet.Path, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", probe.HTTPGet.Path, response.Status, body)
	}
	return nil
}

// passesProbes fails if the kubelet would restart the pod, or not count it as ready.
func (p *pod) passesProbes(ctx context.Context) error {
	for _, probe := range []*corev1.Probe{p.spec.StartupProbe, p.spec.LivenessProbe, p.spec.ReadinessProbe} {
		if err := p.probe(ctx, probe); err != nil {
			return err
		}
	}
	return nil
}
