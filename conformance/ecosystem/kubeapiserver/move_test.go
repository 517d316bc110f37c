package kubeapiserver

import (
	"context"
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
		first, endFirst := context.WithCancel(ctx)
		defer endFirst()
		w := startWorkload(first, t, onEtcd)

		rung := subject.Follow(t, etcd, config)
		onRung := startAPIServer(ctx, t, program, rung)
		// The server on Rung lists what the one on etcd has created, with its versions.
		w.check(ctx, t, etcd, onRung, "following")
		endFirst()
		onEtcd.process.Kill()

		// One watch lasts from here to the end.
		w = startWorkload(ctx, t, onRung)
		for _, step := range []string{"cutover", "back", "cutover", "back"} {
			w.check(ctx, t, rung, onRung, "the step before "+step)
			rig.Move(ctx, t, rung, step)
		}
		w.check(ctx, t, rung, startAPIServer(ctx, t, program, etcd), "going back")

		created, _, err := w.progress()
		require.NoError(t, err)
		t.Logf("%d objects created through Rung, none failed", len(created))
	})
}
