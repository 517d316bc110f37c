package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Cluster is a set of members, running or not.
type Cluster struct {
	config     Config
	token      string
	authority  *Authority
	serverKeys KeyPair
	clientKeys KeyPair
	http       *http.Client
	network    *network
	client     sharedClient
	// sourceClient replaces client once another cluster may follow this one.
	sourceClient sharedClient
	followed     atomic.Bool

	mu      sync.Mutex
	members []*Member // the current membership
	created []*Member // removed members too
	ports   []port
	tools   []*Process
}

// New prepares a cluster and starts nothing. The caller must Close it.
func New(config Config) (*Cluster, error) {
	if len(config.Members) == 0 || config.Dir == "" {
		return nil, errors.New("a cluster needs a directory and at least one member")
	}
	config.Proxies = config.Proxies && config.System == nil
	if config.Proxies && !CanPartition {
		return nil, errors.New("peer proxies need Linux")
	}
	c := &Cluster{config: config, token: rand.Text()}
	c.network = newNetwork(config.System, c.Running)
	if err := c.prepare(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) prepare() (err error) {
	// Child processes run in the directory, and a System's programs where the harness does.
	if c.config.System == nil {
		if c.config.Dir, err = filepath.Abs(c.config.Dir); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(c.config.Dir, 0o700); err != nil {
		return err
	}
	if c.config.TLS {
		if c.authority, err = NewAuthority(filepath.Join(c.config.Dir, "tls")); err != nil {
			return err
		}
		if c.serverKeys, err = c.authority.Issue("server"); err != nil {
			return err
		}
		if c.clientKeys, err = c.authority.Issue("client"); err != nil {
			return err
		}
	}
	c.http = &http.Client{Transport: &http.Transport{DialContext: c.Network().Dial, TLSClientConfig: c.clientTLS(), DisableKeepAlives: true}}

	for _, settings := range c.config.Members {
		m, err := c.newMember(settings)
		if err != nil {
			return err
		}
		c.members = append(c.members, m)
	}
	for _, m := range c.members {
		m.initialCluster, m.initialState = initialCluster(c.members), "new"
	}
	return nil
}

func (c *Cluster) newMember(settings Settings) (*Member, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := &Member{Settings: settings, cluster: c, label: fmt.Sprintf("m%d", len(c.created)+1)}
	if m.Name == "" {
		m.Name = m.label
	}
	for _, p := range []*port{&m.clientPort, &m.peerPort, &m.proxyPort} {
		var err error
		if *p, err = c.reserveLocked(); err != nil {
			return nil, err
		}
	}
	if c.config.Proxies {
		if err := c.network.serve(m); err != nil {
			return nil, err
		}
	}
	c.created = append(c.created, m)
	return m, nil
}

func initialCluster(members []*Member) string {
	pairs := make([]string, len(members))
	for i, m := range members {
		pairs[i] = m.Name + "=" + m.PeerURL()
	}
	return strings.Join(pairs, ",")
}

func (c *Cluster) url(p port) string {
	if c.config.TLS {
		return "https://" + p.address
	}
	return "http://" + p.address
}

// Start starts every member that is not running and waits until all are ready.
func (c *Cluster) Start(ctx context.Context) error {
	for _, m := range c.Members() {
		if m.Running() {
			continue
		}
		if err := m.Start(); err != nil {
			return err
		}
	}
	if err := c.AwaitReady(ctx); err != nil {
		return err
	}
	// The users of a cluster that is followed are no longer the harness's to set.
	if c.config.Auth && !c.followed.Load() {
		return c.enableAuth(ctx)
	}
	return nil
}

// Stop stops every running member with SIGTERM, one at a time.
func (c *Cluster) Stop(ctx context.Context) error {
	for _, m := range c.Running() {
		if err := m.Stop(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Kill sends SIGKILL to every member at once and waits for them to end.
func (c *Cluster) Kill() {
	var killing sync.WaitGroup
	for _, m := range c.Members() {
		killing.Go(m.Kill)
	}
	killing.Wait()
}

// Dir returns the directory that holds the data and the *.log files.
func (c *Cluster) Dir() string { return c.config.Dir }

// Authority returns the issuer of the cluster's certificates, or nil without TLS.
func (c *Cluster) Authority() *Authority { return c.authority }

// Members returns the current members, in the order in which they were added.
func (c *Cluster) Members() []*Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.members)
}

// Running returns the members that have a process, paused or not.
func (c *Cluster) Running() []*Member {
	return slices.DeleteFunc(c.Members(), func(m *Member) bool { return !m.Running() })
}

// Member returns the member with the given name, or nil.
func (c *Cluster) Member(name string) *Member {
	for _, m := range c.Members() {
		if m.Name == name {
			return m
		}
	}
	return nil
}

// StartTool starts a program such as rungctl, etcdctl or an offline command in
// the cluster's directory, with a log of its own. Close kills it if need be.
func (c *Cluster) StartTool(command Command) (*Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	command.Dir, command.system = c.config.Dir, c.config.System
	command.Log = filepath.Join(c.config.Dir, fmt.Sprintf("tool%d-%s.log", len(c.tools)+1, filepath.Base(command.Path)))
	p, err := command.Start()
	if err == nil {
		c.tools = append(c.tools, p)
	}
	return p, err
}

// RunTool is StartTool followed by Wait. A non-zero status is not an error.
func (c *Cluster) RunTool(ctx context.Context, command Command) (Exit, error) {
	p, err := c.StartTool(command)
	if err != nil {
		return Exit{}, err
	}
	return p.Wait(ctx)
}

// Err reports the members that have exited unasked.
func (c *Cluster) Err() error {
	c.mu.Lock()
	created := slices.Clone(c.created)
	c.mu.Unlock()
	var faults []error
	for _, m := range created {
		faults = append(faults, m.fault())
	}
	return errors.Join(faults...)
}

// Close kills every process and frees the ports. It returns what Err would,
// and an error for each log that holds a panic or a data race.
func (c *Cluster) Close() error {
	c.client.close()
	c.sourceClient.close()
	for _, tool := range c.tools {
		tool.Kill()
	}
	for _, m := range c.created {
		m.client.close()
		m.sourceClient.close()
		m.Kill()
		for _, socket := range m.sockets {
			_ = socket.Close()
		}
	}
	c.network.close()
	for _, p := range c.ports {
		p.release()
	}
	return errors.Join(c.Err(), findPanics(c.config.Dir))
}
