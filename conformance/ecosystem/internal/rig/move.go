package rig

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/internal/cluster"
)

// EachRung is [Each] for a test that real etcd cannot take Rung's place in.
func EachRung(t *testing.T, test func(*testing.T, Subject)) {
	for _, subject := range combinations {
		t.Run(subject.String(), func(t *testing.T) { test(t, subject) })
	}
}

// Follow starts three members that follow a source, and waits until they serve
// its data. config holds their TLS, auth and flags.
func (s Subject) Follow(t *testing.T, source *cluster.Cluster, config cluster.Config) *cluster.Cluster {
	t.Helper()
	flags, err := source.FollowFlags()
	require.NoError(t, err)
	config.Members, config.Flags = s.Members(t, 3, Newest), append(flags, config.Flags...)
	c := New(t, config)
	require.NoError(t, c.StartFollowing(Context(t)))
	return c
}

// Rungctl returns a command of rungctl.
func Rungctl(t *testing.T, args ...string) cluster.Command {
	return cluster.Command{Path: Built(t, "RUNG_CTL", "bin/rungctl"), Args: append(args, "--dial-timeout=30s", "--command-timeout=30s")}
}

// Move runs "rungctl move STEP" against a cluster. Nothing may block it.
func Move(ctx context.Context, t *testing.T, c *cluster.Cluster, step string, flags ...string) {
	t.Helper()
	exit, err := c.RunTool(ctx, Rungctl(t, slices.Concat([]string{"move", step}, flags, c.ClientFlags())...))
	require.NoError(t, err)
	require.Zero(t, exit.Code, "%s", exit)
	t.Log(exit.Output)
}
