package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/rungkv/rung/conformance/cluster"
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

// newCluster prepares a cluster whose only running member is the founder.
func newCluster(s specimen, binary cluster.Binary, dir string) (*cluster.Cluster, *cluster.Member, error) {
	c, err := cluster.New(cluster.Config{
		Dir: dir, Auth: true, Heartbeat: 10 * time.Millisecond,
		Flags:   append([]string{"--listen-peer-urls=" + founderURL}, identity...),
		Members: []cluster.Settings{{Binary: binary, Backend: s.backend, Consensus: s.consensus}},
	})
	if err != nil {
		return nil, nil, err
	}
	return c, c.Members()[0], nil
}

// inspection is a part of what "rung inspect" reports.
type inspection struct {
	State struct {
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
