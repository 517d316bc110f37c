package scenarios

import (
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/downgrade"
)

// rungctl runs the rungctl program against the spec's cluster.
type rungctl struct {
	*scope
}

func (r *rungctl) start(args ...string) *cluster.Process {
	ginkgo.GinkgoHelper()
	ginkgo.By("running rungctl " + strings.Join(args, " "))
	args = slices.Concat(args, r.cluster.ClientFlags(), []string{"--command-timeout=30s", "--dial-timeout=30s"})
	return got(r.cluster.StartTool(cluster.Command{Path: r.Rungctl, Args: args}))
}

// run runs rungctl to its end.
func (r *rungctl) run(args ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	return got(r.start(args...).Wait(r.ctx()))
}

// preflight returns the verdict of a dry run that nothing blocks.
func (r *rungctl) preflight(target cluster.Release) downgrade.Verdict {
	ginkgo.GinkgoHelper()
	return decode[downgrade.Verdict](succeeds(r.run("downgrade", string(target), "--dry-run", "-w", "json")))
}
