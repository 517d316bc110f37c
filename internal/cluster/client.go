package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Endpoints returns the client URLs of all members, running or not.
func (c *Cluster) Endpoints() []string {
	var urls []string
	for _, m := range c.Members() {
		urls = append(urls, m.ClientURL())
	}
	return urls
}

// ClientConfig configures etcd's client for all members, as root if
// authentication is on. Its one departure from the defaults is in DialOptions:
// it redials a stopped member within 100 ms, where gRPC waits a second or more.
func (c *Cluster) ClientConfig() clientv3.Config {
	config := clientv3.Config{
		Endpoints: c.Endpoints(),
		TLS:       c.clientTLS(),
		Logger:    zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		})},
	}
	if c.config.System != nil {
		config.DialOptions = append(config.DialOptions, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return c.Network().Dial(ctx, "tcp", address)
		}))
	}
	if c.config.Auth {
		config.Username, config.Password = RootUser, RootPassword
	}
	return config
}

// ClientConfig is [Cluster.ClientConfig] for this member alone.
func (m *Member) ClientConfig() clientv3.Config {
	config := m.cluster.ClientConfig()
	config.Endpoints = []string{m.ClientURL()}
	return config
}

// ClientFlags returns the connection flags for etcdctl and rungctl.
func (c *Cluster) ClientFlags() []string {
	flags := []string{"--endpoints=" + strings.Join(c.Endpoints(), ",")}
	if c.config.TLS {
		flags = append(flags, "--cacert="+c.authority.CertFile, "--cert="+c.clientKeys.CertFile, "--key="+c.clientKeys.KeyFile)
	}
	if c.config.Auth {
		flags = append(flags, "--user="+RootUser+":"+RootPassword)
	}
	return flags
}

func (c *Cluster) clientTLS() *tls.Config {
	if c.authority == nil {
		return nil
	}
	return c.authority.ClientTLS(c.clientKeys)
}

// Client returns a client of all members. The cluster closes it. After
// [Cluster.FollowFlags] it gets in even while a move has closed the cluster, which
// one that is made from [Cluster.ClientConfig] does not.
func (c *Cluster) Client(ctx context.Context) (*clientv3.Client, error) {
	if c.followed.Load() {
		return c.sourceClient.get(ctx, withSourceLogin(c.ClientConfig()))
	}
	return c.client.get(ctx, c.ClientConfig())
}

// Client returns a client of this member alone, which follows it through
// restarts. The cluster closes it.
func (m *Member) Client(ctx context.Context) (*clientv3.Client, error) {
	if m.cluster.followed.Load() {
		return m.sourceClient.get(ctx, withSourceLogin(m.ClientConfig()))
	}
	return m.client.get(ctx, m.ClientConfig())
}

// sharedClient is made on first use, as logging in needs a running cluster.
type sharedClient struct {
	mu     sync.Mutex
	client *clientv3.Client
}

func (s *sharedClient) get(ctx context.Context, config clientv3.Config) (*clientv3.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		// The client outlives ctx, which only bounds logging in.
		lifetime, abandon := context.WithCancel(context.Background())
		defer context.AfterFunc(ctx, abandon)()
		config.Context = lifetime
		client, err := clientv3.New(config)
		if err != nil {
			return nil, err
		}
		s.client = client
	}
	if !slices.Equal(s.client.Endpoints(), config.Endpoints) {
		s.client.SetEndpoints(config.Endpoints...)
	}
	return s.client, nil
}

func (s *sharedClient) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		_ = s.client.Close()
		s.client = nil
	}
}

// enableAuth may be repeated, as on a restarted or a restored cluster.
func (c *Cluster) enableAuth(ctx context.Context) error {
	client, err := c.Client(ctx)
	if err != nil {
		return err
	}
	if _, err := client.Authenticate(ctx, RootUser, RootPassword); !errors.Is(err, rpctypes.ErrAuthNotEnabled) {
		return err
	}
	_, userErr := client.UserAdd(ctx, RootUser, RootPassword)
	_, roleErr := client.RoleAdd(ctx, "root")
	_, grantErr := client.UserGrantRole(ctx, RootUser, "root")
	_, enableErr := client.AuthEnable(ctx)
	if err := errors.Join(userErr, roleErr, grantErr, enableErr); err != nil {
		return fmt.Errorf("enabling authentication: %w", err)
	}

	// Clients made so far have no token, and a member that has yet to apply
	// the change would give none to a new client.
	c.client.close()
	for _, m := range c.Members() {
		err := c.Await(ctx, "authentication on "+m.Name, func(ctx context.Context) error {
			client, err := m.Client(ctx)
			if err == nil {
				_, err = client.Authenticate(ctx, RootUser, RootPassword)
			}
			return err
		})
		if err != nil {
			return err
		}
		m.client.close()
	}
	return nil
}
