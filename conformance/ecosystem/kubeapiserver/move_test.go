package kubeapiserver

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// TestMoveFromEtcdAndBack replaces one kube-apiserver with another on the other
// store, as a control plane of several does, in both directions.
func TestMoveFromEtcdAndBack(t *testing.T) {
	program := findProgram(t)
	rig.EachRung(t, func(t *testing.T, subject rig.Subject) {
		ctx, config := rig.Context(t), cluster.Config{TLS: true, Flags: []string{"--watch-progress-notify-interval=5s"}}
		config.Members = rig.Etcd.Members(t, 3, rig.Newest)
		etcd := rig.Start(t, config)
		onEtcd := startAPIServer(ctx, t, program, etcd)
		w := startWorkload(ctx, t, onEtcd)

		rung := subject.Follow(t, etcd, config)
		onRung := startAPIServer(ctx, t, program, rung)
		// The server on Rung lists what the one on etcd has created, with its versions.
		w.check(ctx, t, etcd, onRung, "following")
		w.stopCreating()

		// One watch lasts from here to the end.
		w = startWorkload(ctx, t, onRung)
		// The server that is left on etcd would block the cut-over.
		rig.Move(ctx, t, rung, "cutover", "--force")
		requireShutOut(ctx, t, etcd, onEtcd)
		w.check(ctx, t, rung, onRung, "cutting over with a server left on etcd")
		rig.Move(ctx, t, rung, "back")
		require.NoError(t, etcd.Await(ctx, "the server on etcd to be ready again", onEtcd.ready))
		w.check(ctx, t, rung, onEtcd, "opening etcd again")
		onEtcd.process.Kill()

		for _, step := range []string{"cutover", "back"} {
			rig.Move(ctx, t, rung, step)
			w.check(ctx, t, rung, onRung, step)
		}
		w.check(ctx, t, rung, startAPIServer(ctx, t, program, etcd), "going back")

		created, _, err := w.progress()
		require.NoError(t, err)
		t.Logf("%d objects created through Rung, none failed", len(created))
	})
}

// requireShutOut requires that a server on a closed source stores nothing, and
// tells its load balancer to send it no requests.
func requireShutOut(ctx context.Context, t *testing.T, source *cluster.Cluster, server *apiServer) {
	t.Helper()
	err := server.call(ctx, http.MethodPost, configMaps, &object{Metadata: metadata{Name: "lost"}}, nil)
	require.ErrorContains(t, err, "etcdserver:")
	require.NoError(t, source.Await(ctx, "the server on etcd to stop being ready", func(ctx context.Context) error {
		if err := server.ready(ctx); err == nil || !strings.Contains(err.Error(), "[-]etcd") {
			return fmt.Errorf("/readyz does not blame etcd: %v", err) //nolint:errorlint // It may be nil.
		}
		return nil
	}))
}
