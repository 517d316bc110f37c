package scenarios

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// offlineCommands runs the server's subcommands on the directory of a stopped member.
type offlineCommands struct {
	*scope
}

// run runs a subcommand of the newest release on a member's directory.
func (o *offlineCommands) run(m *cluster.Member, subcommand string, flags ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	ginkgo.By(fmt.Sprintf("running rung %s %s on %s", subcommand, strings.Join(flags, " "), m))
	return got(m.Offline(o.ctx(), o.binary(o.newest()), append([]string{subcommand, "--data-dir", m.DataDir()}, flags...)...))
}

func (o *offlineCommands) inspect(m *cluster.Member) inspection {
	ginkgo.GinkgoHelper()
	return decode[inspection](succeeds(o.run(m, "inspect", "-w", "json")))
}

// migrate takes stopped members to a release, and gives them its binary.
func (o *offlineCommands) migrate(target cluster.Release, members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		succeeds(o.run(m, "migrate", "--target-version", string(target)))
		m.Binary = o.binary(target)
	}
}

// killMigrate runs "rung migrate" until it dies at a step.
func (o *offlineCommands) killMigrate(m *cluster.Member, step cluster.Step, flags ...string) {
	ginkgo.GinkgoHelper()
	must(m.Arm(step))
	exit := o.run(m, "migrate", flags...)
	gomega.Expect(exit.Signal).To(gomega.Equal(syscall.SIGKILL), "%s", exit)
}

// convert moves a stopped member to a backend, with its own binary.
func (o *offlineCommands) convert(m *cluster.Member, backend string) {
	ginkgo.GinkgoHelper()
	ginkgo.By(fmt.Sprintf("converting %s to %s", m, backend))
	succeeds(got(m.Offline(o.ctx(), m.Binary, "migrate", "--data-dir", m.DataDir(), "--backend", backend)))
	m.Backend = backend
}

// inspection is part of what "rung inspect" prints.
type inspection struct {
	Storage   string `json:"storage_version"`
	Backend   string `json:"backend"`
	Consensus string `json:"consensus"`
	State     struct {
		Cluster string `json:"cluster_version"`
		Applied uint64 `json:"applied_index"`
	} `json:"state"`
	Log struct {
		Base         uint64 `json:"base_index"`
		OldestReader string `json:"oldest_reader"`
		TailReader   string `json:"unapplied_oldest_reader"`
	} `json:"log"`
}

// unchanged runs steps that must leave every byte of a stopped member as it is.
func unchanged(m *cluster.Member, steps func()) {
	ginkgo.GinkgoHelper()
	before := got(m.Fingerprint())
	steps()
	gomega.Expect(m.Fingerprint()).To(gomega.Equal(before), "the directory of %s has changed", m)
}
