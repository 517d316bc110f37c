package cluster

import (
	"strconv"
	"time"

	"github.com/rungkv/rung/modules/core/host"
)

// Config describes a new cluster.
type Config struct {
	// Dir receives data, logs and certificates. The caller removes it.
	Dir string
	// Members are the founders.
	Members []Settings
	// Flags are given to every member, before its own.
	Flags []string
	// Heartbeat is Raft's heartbeat interval; the election timeout is ten
	// times as long. Zero leaves the server's defaults.
	Heartbeat time.Duration
	// TLS puts mutual TLS on the client and peer ports.
	TLS bool
	// Auth makes Start create the user [RootUser] and enable authentication.
	Auth bool
	// Proxies sends peer traffic through proxies, which [Cluster.Block] needs.
	Proxies bool
	// System, if it is set, replaces processes and loopback. It needs no proxies.
	System System
}

// Settings say how one member is started.
type Settings struct {
	// Name defaults to m1, m2 and so on.
	Name   string
	Binary Binary
	// Backend and Consensus are left to the server if empty, as etcd needs.
	Backend   string
	Consensus string
	// Etcd is what Rung runs on etcd's directory. If it is empty, Rung looks for one.
	Etcd Binary
	// Flags come last, so they override any that the harness sets.
	Flags []string
	// Restate, if it is set, turns [Member.Args] into the arguments that the server gets.
	Restate func(args []string) []string
	// Env holds extra variables, as NAME=value.
	Env []string
	// Prepare is [Command.Prepare] for the server.
	Prepare func() error
	// Host has the member's files and clock under a [System].
	Host host.Host
}

// The credentials of a cluster with [Config.Auth].
const (
	RootUser     = "root"
	RootPassword = "conformance"
)

// IdentityFlags returns the flags that place the member in its cluster. Both
// the server and "snapshot restore" take them.
func (m *Member) IdentityFlags() []string {
	return []string{
		"--name=" + m.Name,
		"--data-dir=" + m.DataDir(),
		"--initial-advertise-peer-urls=" + m.PeerURL(),
		"--initial-cluster=" + m.initialCluster,
		"--initial-cluster-token=" + m.cluster.token,
	}
}

// Args returns the member's whole command line, without the program.
func (m *Member) Args() []string {
	c := m.cluster
	args := append(m.IdentityFlags(),
		"--initial-cluster-state="+m.initialState,
		"--listen-peer-urls="+c.url(m.peerPort),
		"--listen-client-urls="+m.ClientURL(),
		"--advertise-client-urls="+m.ClientURL(),
	)
	if m.Backend != "" {
		args = append(args, "--backend="+m.Backend)
	}
	if m.Consensus != "" {
		args = append(args, "--consensus="+m.Consensus)
	}
	if m.Etcd != "" {
		args = append(args, "--etcd-binary="+string(m.Etcd))
	}
	if heartbeat := c.config.Heartbeat.Milliseconds(); heartbeat > 0 {
		args = append(args,
			"--heartbeat-interval="+strconv.FormatInt(heartbeat, 10),
			"--election-timeout="+strconv.FormatInt(10*heartbeat, 10))
	}
	if c.config.TLS {
		for _, side := range []string{"--", "--peer-"} {
			args = append(args,
				side+"cert-file="+c.serverKeys.CertFile,
				side+"key-file="+c.serverKeys.KeyFile,
				side+"trusted-ca-file="+c.authority.CertFile,
				side+"client-cert-auth=true")
		}
	}
	if c.config.Auth {
		args = append(args, "--bcrypt-cost=4")
	}
	args = append(args, c.config.Flags...)
	return append(args, m.Flags...)
}
