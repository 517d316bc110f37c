package config

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig/tlstest"
)

const (
	clientPair  = "--cert-file=c --key-file=k "
	clientHTTPS = "--listen-client-urls=https://h:1 "
	peerPair    = "--peer-cert-file=c --peer-key-file=k "
	peerHTTPS   = "--listen-peer-urls=https://h:2 "
	withPeers   = "--initial-cluster=default=http://h:2,other=http://o:2 "
)

func TestProtectionThatAppliesNowhereIsRefused(t *testing.T) {
	for _, c := range [][2]string{
		{"--client-cert-auth", "--client-cert-auth would protect nothing"},
		{clientPair + "--trusted-ca-file=ca", "--trusted-ca-file would protect nothing"},
		{clientPair, "--cert-file would protect nothing"},
		{"--auto-tls", "--auto-tls would protect nothing"},
		{"--client-crl-file=crl", "--client-crl-file would protect nothing"},
		{"--client-cert-allowed-cn=a", "--client-cert-allowed-cn would protect nothing"},
		{clientPair + clientHTTPS + "--client-cert-auth", "--client-cert-auth needs --trusted-ca-file"},
		{clientHTTPS + "--auto-tls --client-cert-auth", "--client-cert-auth needs --trusted-ca-file"},
		{clientPair + clientHTTPS + "--client-crl-file=crl", "--client-crl-file needs --trusted-ca-file"},
		{withPeers + peerPair + "--peer-trusted-ca-file=ca --peer-client-cert-auth", "--peer-client-cert-auth would protect nothing"},
		{withPeers + peerPair + "--peer-cert-allowed-hostname=a", "--peer-cert-allowed-hostname would protect nothing"},
		{withPeers + "--peer-trusted-ca-file=ca", "--peer-trusted-ca-file would protect nothing"},
		{peerHTTPS + "--peer-auto-tls --peer-client-cert-auth", "--peer-client-cert-auth cannot work with --peer-auto-tls"},
		{peerHTTPS + "--peer-auto-tls --peer-trusted-ca-file=ca", "--peer-trusted-ca-file cannot work with --peer-auto-tls"},
		{"--discovery-token=t --discovery-endpoints=http://h:3 --discovery-cacert=ca", "change it to https"},
		{clientPair + clientHTTPS + "--cipher-suites=TLS_AES_256_GCM_SHA384", "only suites of TLS 1.3"},
	} {
		_, err := load(c[0], newest)
		expectError(t, c[0], err, c[1])
	}
	for _, line := range []string{"--peer-auto-tls", peerPair + "--peer-trusted-ca-file=ca"} {
		cfg := mustLoad(t, line).Config
		expectError(t, line, cfg.CheckBootstrap(), "no peer URL of the new cluster is https")
	}
}

func TestDeliberateMixturesAreAccepted(t *testing.T) {
	const mutual = clientPair + "--trusted-ca-file=ca --client-cert-auth "
	for _, c := range [][2]string{
		{mutual + "--listen-client-urls=https://h:1,http://127.0.0.1:1", "http://127.0.0.1:1 admits any client"},
		{mutual + clientHTTPS + "--listen-metrics-urls=http://127.0.0.1:3", ""},
		{clientPair + clientHTTPS + "--client-cert-auth --client-cert-allowed-hostname=a", ""},
		{clientPair + clientHTTPS + "--cipher-suites=TLS_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", ""},
		{peerPair + "--peer-trusted-ca-file=ca", "admits anyone as a peer"},
		{peerPair + "--peer-client-cert-auth --listen-peer-urls=https://h:2,http://h:3", "http://h:3 admits anyone as a peer"},
		{peerPair + peerHTTPS + "--peer-auto-tls --peer-trusted-ca-file=ca", ""},
		{peerPair + peerHTTPS, ""},
	} {
		warnings := strings.Join(mustLoad(t, c[0]).Warnings, "\n")
		if (warnings == "") != (c[1] == "") || !strings.Contains(warnings, c[1]) {
			t.Errorf("%s: got the warnings %q, want %q", c[0], warnings, c[1])
		}
	}
}

func TestOwnCertificateMustNameTheSRVDomain(t *testing.T) {
	ca := tlstest.NewAuthority(t)
	peer := ca.Issue("peer", "host.test")
	line := peerHTTPS + "--discovery-srv=store.test --peer-cert-file=" + peer.CertFile + " --peer-key-file=" + peer.KeyFile
	loadTLS := func(line string) error {
		cfg := mustLoad(t, line).Config
		_, _, err := cfg.LoadTLS(host.Host{}, slog.New(slog.DiscardHandler))
		return err
	}
	expectError(t, line, loadTLS(line), "must name the domain store.test")
	expectEqual(t, loadTLS(line+" --peer-trusted-ca-file="+ca.CertFile), nil)
}
