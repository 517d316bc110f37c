package config

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Discovery says where a new cluster finds its members, instead of --initial-cluster.
type Discovery struct {
	// Domain has SRV records, and ServiceName is a suffix of their names.
	Domain, ServiceName string

	// Token names the cluster in the registry that Client reaches.
	Token  string
	Client clientv3.ConfigSpec

	// V2 is a URL of etcd's v2 discovery. It is accepted only on a member that already has
	// its data.
	V2 string
}

// Enabled reports whether the members are yet to be found.
func (d Discovery) Enabled() bool { return d.Domain != "" || d.Token != "" }

// SetDiscovered makes a list of NAME=URL pairs the initial cluster.
func (c *Config) SetDiscovered(pairs []string) (err error) {
	if c.InitialCluster, err = parseMembers(strings.Join(pairs, ",")); err != nil {
		return fmt.Errorf("the discovered members: %w", err)
	}
	c.Discovery = Discovery{}
	return c.CheckBootstrap()
}

func (d *draft) discoverySettings() []setting {
	const section = "discovery-config.client."
	c := &d.Discovery.Client
	c.Secure, c.Auth = new(clientv3.SecureConfig), new(clientv3.AuthConfig)
	timeout := func(field *time.Duration, key, initial, help string) setting {
		return setting{name: "discovery-" + key, aliases: also(section + key), value: orDefault(duration(field)), initial: initial, help: help}
	}
	file := func(field *string, key, help string) setting {
		return setting{name: "discovery-" + key, aliases: also(section + "secure." + key), protective: true, firstStart: true, value: text(field), help: help}
	}
	return []setting{
		{name: "discovery-srv", protective: true, value: text(&d.Discovery.Domain), help: "A domain whose SRV records _etcd-server-ssl._tcp and _etcd-server._tcp list the first members."},
		{name: "discovery-srv-name", value: text(&d.Discovery.ServiceName), help: "A suffix of those names, for one of several clusters."},
		{name: "discovery-token", protective: true, firstStart: true, secret: true, aliases: also("discovery-config.token"), value: text(&d.Discovery.Token), help: "The new cluster's name in a registry, where the first members meet."},
		{name: "discovery-endpoints", aliases: also(section + "endpoints"), value: list(&c.Endpoints), help: "The client URLs of the Rung or etcd cluster that is the registry."},
		timeout(&c.DialTimeout, "dial-timeout", "2s", "The time allowed for connecting to it."),
		timeout(&c.RequestTimeout, "request-timeout", "5s", "The time allowed for a call."),
		timeout(&c.KeepAliveTime, "keepalive-time", "2s", "The silence after which it is pinged."),
		timeout(&c.KeepAliveTimeout, "keepalive-timeout", "6s", "The time allowed for the answer."),
		{name: "discovery-insecure-transport", protective: true, firstStart: true, aliases: also(section + "secure.insecure-transport"), value: boolean(&c.Secure.InsecureTransport), initial: "true", help: "Use no TLS unless a URL or a file asks for it."},
		{name: "discovery-insecure-skip-tls-verify", aliases: also(section + "secure.insecure-skip-tls-verify"), value: boolean(&c.Secure.InsecureSkipVerify), initial: "false", help: "Do not verify its certificates."},
		file(&c.Secure.Cacert, "cacert", "The authorities of its certificates."),
		file(&c.Secure.Cert, "cert", "The client certificate to show it."),
		file(&c.Secure.Key, "key", "Its key."),
		file(&c.Secure.ServerName, "server-name", "The name in its certificates, if that is not its host."),
		{name: "discovery-auth-token", secret: true, aliases: also(section + "auth.token"), value: text(&c.Auth.Token), help: "A token to use there instead of a user."},
		{name: "discovery-user", secret: true, aliases: also(section + "auth.username"), value: text(&c.Auth.Username), help: "USER or USER:PASSWORD there."},
		{name: "discovery-password", secret: true, aliases: also(section + "auth.password"), value: text(&c.Auth.Password), help: "That user's password."},
		{name: "discovery", secret: true, value: text(&d.Discovery.V2), help: "v2 discovery. Ignored by a member that has its data, and refused by any other."},
	}
}

// validateDiscovery comes before the initial cluster gets its default.
func (l *loader) validateDiscovery() {
	d := &l.Discovery
	if (d.Token == "") != (len(d.Client.Endpoints) == 0) {
		l.fail("--discovery-token and --discovery-endpoints must be set together")
	}
	if d.Domain != "" && d.Token != "" || d.Enabled() && len(l.InitialCluster) > 0 {
		l.fail("set only one of --initial-cluster, --discovery-srv and --discovery-token")
	}
	l.InitialClusterToken = cmp.Or(d.Token, l.InitialClusterToken) // at every start, since members compare their tokens
	if auth := d.Client.Auth; auth.Password == "" {
		auth.Username, auth.Password, _ = strings.Cut(auth.Username, ":")
	}
}
