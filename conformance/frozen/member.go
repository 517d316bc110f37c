package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/version"
)

// The stored peer URLs name sockets in the member's working directory, so a
// frozen directory needs no particular port and reaches no other process.
const (
	founderURL = "unix://founder:0"
	learnerURL = "unix://learner:0"
)

// identity is taken by the server and by "snapshot restore". It fixes the IDs
// of the cluster and of its founder.
var identity = []string{
	"--name=founder", "--initial-cluster-token=frozen",
	"--initial-cluster=founder=" + founderURL, "--initial-advertise-peer-urls=" + founderURL,
}

// The sizes of a cluster. The second member is the script's learner, which only
// a peer snapshot needs.
const (
	founderAlone = 1
	withLearner  = 2
)

// newCluster prepares a cluster and returns its founder. It starts nothing.
func newCluster(f fixture, binary cluster.Binary, dir string, size int) (*cluster.Cluster, *cluster.Member, error) {
	c, err := cluster.New(cluster.Config{
		Dir: dir, Auth: true, Heartbeat: 10 * time.Millisecond,
		Flags:   append([]string{"--listen-peer-urls=" + founderURL}, identity...),
		Members: slices.Repeat([]cluster.Settings{{Binary: binary, Backend: f.backend, Consensus: f.consensus}}, size),
	})
	if err != nil {
		return nil, nil, err
	}
	founder := c.Members()[0]
	if size == withLearner {
		// The second URL is for the proxy through which the learner joins.
		founder.Flags = []string{"--listen-peer-urls=" + founderURL + "," + founder.PeerURL()}
	}
	return c, founder, nil
}

// inspection is a part of what "rung inspect" reports.
type inspection struct {
	StorageVersion version.Version `json:"storage_version"`
	Mark           string          `json:"mark"`
	State          struct {
		Applied uint64 `json:"applied_index"`
	} `json:"state"`
	Log struct {
		Base      uint64 `json:"base_index"`
		Unapplied uint64 `json:"unapplied_entries"`
	} `json:"log"`
}

func inspect(ctx context.Context, m *cluster.Member) (found inspection, err error) {
	output, err := offline(ctx, m, "inspect", "--data-dir="+m.DataDir(), "-w", "json")
	if err == nil {
		err = json.Unmarshal([]byte(output), &found)
	}
	return found, err
}

// offline runs a subcommand of the member's binary, which must succeed.
func offline(ctx context.Context, m *cluster.Member, args ...string) (output string, err error) {
	exit, err := m.Offline(ctx, m.Binary, args...)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("rung %s: %s", args[0], exit)
	}
	return exit.Output, err
}
