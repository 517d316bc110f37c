package scenarios

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// asVariables restates flags of the form --name=value.
func asVariables(flags []string) (variables []string) {
	for _, flag := range flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		variables = append(variables, "ETCD_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
	}
	return variables
}

// asConfigFile restates flags of the form --name=value, and returns the flag
// that names the file.
func asConfigFile(f *fixture, flags []string) string {
	ginkgo.GinkgoHelper()
	var top, client, peer strings.Builder
	for _, flag := range flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		switch key, ofPeers := strings.CutPrefix(name, "peer-"); {
		case ofPeers:
			fmt.Fprintf(&peer, "  %s: %s\n", key, value)
		case strings.HasSuffix(key, "-file") || key == "client-cert-auth":
			fmt.Fprintf(&client, "  %s: %s\n", key, value)
		default:
			fmt.Fprintf(&top, "%s: %s\n", key, value)
		}
	}
	path := filepath.Join(got(os.MkdirTemp(f.dir, "config")), "config.yaml")
	text := fmt.Appendf(nil, "%sclient-transport-security:\n%speer-transport-security:\n%s", &top, &client, &peer)
	must(os.WriteFile(path, text, 0o600))
	return "--config-file=" + path
}

func (s *suite) configurationSpecs() {
	s.kubeadmSpecs()

	for source, restate := range map[string]func(*fixture, []string) cluster.Command{
		"variables": func(_ *fixture, flags []string) cluster.Command { return cluster.Command{Env: asVariables(flags)} },
		"a file": func(f *fixture, flags []string) cluster.Command {
			return cluster.Command{Args: []string{asConfigFile(f, flags)}}
		},
	} {
		s.spec("takes every setting from "+source, tags(Etcd), func(f *fixture) {
			m := f.setup.createSingle(withTLS, withFlags("--max-txn-ops=1"))
			command := restate(f, m.Args())
			command.Path = string(m.Binary)
			got(f.cluster.StartTool(command))
			must(m.AwaitReady(f.ctx()))

			expectListed(f)
			gomega.Expect(m.DataDir()).To(gomega.BeADirectory())
			gomega.Expect(f.http.get(httpsClient(f), m.ClientURL()+"/version")).Error().To(gomega.HaveOccurred())
			gomega.Expect(errorOf(f.client().Do(f.ctx(), nestedIn(2, clientv3.OpGet("key"))))).To(gomega.MatchError(rpctypes.ErrTooManyOps))
		})
	}

	s.spec("checks a configuration, names each mistake, and starts nothing", tags(Quick), func(f *fixture) {
		m := f.setup.createSingle(withTLS)
		run := func(env []string, args ...string) cluster.Exit {
			return got(f.cluster.RunTool(f.ctx(), cluster.Command{Path: string(m.Binary), Args: append(args, "--check-config"), Env: env}))
		}
		with := func(flag string) []string { return append(m.Args(), flag) }

		gomega.Expect(run(nil)).To(exitWith(0, "valid"), "with no settings at all")
		gomega.Expect(run(nil, m.Args()...)).To(exitWith(0, "valid"))
		gomega.Expect(run(nil, asConfigFile(f, m.Args()))).To(exitWith(0, "valid"))
		gomega.Expect(run(nil, with("--max-wals=5")...)).To(exitWith(0, "warn", "max-wals"))
		gomega.Expect(run([]string{"ETCD_SNAPSHOT_CUONT=5"}, m.Args()...)).To(exitWith(0, "warn", "ETCD_SNAPSHOT_CUONT"))

		gomega.Expect(run(nil, with("--snapshot-cuont=5")...)).To(exitWith(2, "snapshot-cuont", "snapshot-count"))
		gomega.Expect(run(nil, asConfigFile(f, with("--snapshot-cuont=5")))).To(exitWith(0, "warn", "snapshot-cuont", "snapshot-count"))
		gomega.Expect(run(nil, asConfigFile(f, with("--data-dri=d")))).To(exitWith(1, "data-dri", "data-dir"))
		gomega.Expect(run([]string{"ETCD_NAME=other"}, m.Args()...)).To(exitWith(1, "ETCD_NAME", "--name"))
		gomega.Expect(run(nil, with("--key-file=missing.key")...)).To(exitWith(1, "missing.key"))
		gomega.Expect(run(nil, with("--backend=unheard-of")...)).To(exitWith(1, "unheard-of"))
		gomega.Expect(run(nil, with("--proxy=on")...)).To(exitWith(1, "proxy", "refused"))
		gomega.Expect(run(nil, asConfigFile(f, nil), "--client-cert-auth")).To(exitWith(1, "client-cert-auth"))

		gomega.Expect(m.DataDir()).NotTo(gomega.BeAnExistingFile())
		gomega.Expect(filepath.Join(f.cluster.Dir(), "default.rung")).NotTo(gomega.BeAnExistingFile())
	})
}

// kubeadmSpecs add what kubeadm writes besides the harness's own flags for
// URLs and mutual TLS. The progress interval is shorter than its five seconds.
func (s *suite) kubeadmSpecs() {
	serves := func(f *fixture, release cluster.Release, spelling ...string) {
		m := f.setup.create(release, withSize(1), withTLS).Members()[0]
		monitor, second := "http://"+got(f.cluster.SpareAddress()), "https://"+got(f.cluster.SpareAddress())
		m.Flags = append(spelling, "--snapshot-count=10000", "--listen-metrics-urls="+monitor, "--listen-client-urls="+second+","+m.ClientURL())
		f.members.restart(m)
		revision := f.kv.put("key", "value")
		f.members.restart(m)

		f.http.expectPage(monitor+"/livez", http.StatusOK)
		f.http.expectPage(monitor+"/readyz", http.StatusOK)
		f.http.expectPage(second+"/health", http.StatusOK)
		progress := f.watches.next(f.client().Watch(f.ctx(), "idle", clientv3.WithProgressNotify()))
		gomega.Expect(progress.IsProgressNotify()).To(gomega.BeTrue())
		gomega.Expect(progress.Header.Revision).To(gomega.Equal(revision))
	}
	for _, release := range s.releases {
		s.spec("runs with kubeadm's flags on "+string(release), tags(Etcd, when(release == s.newest(), Quick)), func(f *fixture) {
			serves(f, release, "--feature-gates=InitialCorruptCheck=true", "--watch-progress-notify-interval=200ms")
		})
		// Not for etcd, which has dropped this spelling.
		s.spec("runs with kubeadm's older flags on "+string(release), nil, func(f *fixture) {
			serves(f, release, "--experimental-initial-corrupt-check=true", "--experimental-watch-progress-notify-interval=200ms")
		})
	}
}
