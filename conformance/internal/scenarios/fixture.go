package scenarios

import (
	"context"
	"fmt"
	"hash/fnv"
	"os"

	"github.com/onsi/ginkgo/v2"
)

// fixture is the argument of a spec's body. It groups the steps that specs share
// by subject, and each group lives in a file named steps_*.go. A step fails the
// spec on any error, and all that it starts is cleaned up.
//
// A step that only one file's specs need is a function in that file, with the
// fixture as its first argument.
type fixture struct {
	*scope
	setup    *clusterSetup
	load     *workload
	check    *checker
	members  *memberSteps
	versions *versionSteps
	kv       *kvSteps
	ctl      *rungctl
	admin    *adminAPI
	offline  *offlineCommands
	backups  *backupSteps
	http     *httpSteps
	watches  *watchSteps
}

func newFixture(ctx context.Context, suite *suite) *fixture {
	dir, err := os.MkdirTemp("", "rung-spec-")
	must(err)
	seed := fnv.New64a()
	_, _ = fmt.Fprint(seed, ginkgo.GinkgoRandomSeed(), ginkgo.CurrentSpecReport().FullText())
	s := &scope{suite: suite, specContext: ctx, seed: seed.Sum64(), dir: dir}

	f := &fixture{scope: s}
	f.load = &workload{scope: s}
	f.members = &memberSteps{scope: s, load: f.load}
	f.versions = &versionSteps{scope: s, load: f.load, members: f.members}
	f.setup = &clusterSetup{scope: s, load: f.load, versions: f.versions}
	f.check = &checker{scope: s, load: f.load}
	f.kv = &kvSteps{scope: s}
	f.ctl = &rungctl{scope: s}
	f.admin = &adminAPI{scope: s, versions: f.versions}
	f.offline = &offlineCommands{scope: s}
	f.backups = &backupSteps{scope: s}
	f.http = &httpSteps{scope: s}
	f.watches = &watchSteps{scope: s}

	// This clean-up is registered first, so it runs after those that may still fail the spec.
	ginkgo.DeferCleanup(func() error {
		if ginkgo.CurrentSpecReport().Failed() {
			saveFailure(f)
		}
		return os.RemoveAll(dir)
	})
	return f
}
