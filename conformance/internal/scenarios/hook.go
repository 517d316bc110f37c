package scenarios

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// hookScript is the operator's command in the rollout specs. The harness owns
// the members' processes, so the script leaves its variables in a directory and
// exits with the status that the spec writes there. It also ends when the spec's
// files go, as it may have outlived a killed rungctl.
const hookScript = `call="$HOOK/$$"; mkdir "$call" &&
printf %s "$RUNG_MEMBER_NAME" > "$call/name" &&
printf %s "$RUNG_TO" > "$call/to" &&
: > "$call/ready" || exit 100
until [ -s "$call/status" ]; do [ -d "$call" ] || exit 101; sleep 0.02; done
exit "$(cat "$call/status")"`

// rollout is a running "rungctl rollout".
type rollout struct {
	*cluster.Process
	f       *fixture
	hook    string
	backups string
}

// hookCall is one run of the operator's command, waiting for its answer.
type hookCall struct {
	member *cluster.Member
	to     cluster.Release
	dir    string
}

// startRollout starts rungctl, which goes as far as its first replacement.
func startRollout(f *fixture, to cluster.Release, flags ...string) *rollout {
	ginkgo.GinkgoHelper()
	return startRolloutWith(f, append([]string{"--to", string(to)}, flags...)...)
}

// startRolloutWith is startRollout for flags that say what to do.
func startRolloutWith(f *fixture, flags ...string) *rollout {
	ginkgo.GinkgoHelper()
	ginkgo.By("starting a rollout with " + strings.Join(flags, " "))
	r := &rollout{f: f, hook: got(os.MkdirTemp(f.dir, "hook")), backups: got(os.MkdirTemp(f.dir, "backups"))}
	args := []string{"rollout", "--exec", hookScript, "--backup-dir", r.backups, "--command-timeout=30s", "--pause=10ms"}
	// The connection goes in variables, so that a flag can override it.
	env := []string{"HOOK=" + r.hook}
	for _, flag := range f.cluster.ClientFlags() {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		env = append(env, "ETCDCTL_"+strings.ToUpper(name)+"="+value)
	}
	r.Process = got(f.cluster.StartTool(cluster.Command{Path: f.Rungctl, Args: append(args, flags...), Env: env}))
	return r
}

// next waits for the next run of the command. It returns nil if rungctl exits.
func (r *rollout) next() *hookCall {
	ginkgo.GinkgoHelper()
	var ready []string
	r.f.eventually(func() bool {
		ready = got(filepath.Glob(filepath.Join(r.hook, "*", "ready")))
		return len(ready) > 0 || r.Exited()
	}).Should(gomega.BeTrue(), r.Output)
	if len(ready) == 0 {
		return nil
	}
	must(os.Remove(ready[0]))
	dir := filepath.Dir(ready[0])
	name, to := got(os.ReadFile(filepath.Join(dir, "name"))), got(os.ReadFile(filepath.Join(dir, "to")))
	call := &hookCall{member: r.f.cluster.Member(string(name)), to: cluster.Release(to), dir: dir}
	gomega.Expect(call.member).NotTo(gomega.BeNil(), "the command was run for %q, which is no member", name)
	return call
}

// expectCall is next for a rollout that must not have ended.
func (r *rollout) expectCall() *hookCall {
	ginkgo.GinkgoHelper()
	call := r.next()
	gomega.Expect(call).NotTo(gomega.BeNil(), r.Output)
	return call
}

// replaceMember answers a call as a working command would: it restarts the member
// on the new release, and leaves it to rungctl to wait until it is ready.
func (r *rollout) replaceMember(call *hookCall) {
	ginkgo.GinkgoHelper()
	must(call.member.Stop(r.f.ctx()))
	call.member.Binary = r.f.binary(call.to)
	must(call.member.Start())
	call.exit(0)
}

func (c *hookCall) exit(status int) {
	ginkgo.GinkgoHelper()
	must(os.WriteFile(filepath.Join(c.dir, "status"), []byte(strconv.Itoa(status)), 0o600))
}

// complete answers every call until rungctl exits with the status, and returns
// the members in the order of their replacement.
func (r *rollout) complete(status int) []*cluster.Member {
	ginkgo.GinkgoHelper()
	var replaced []*cluster.Member
	for call := r.next(); call != nil; call = r.next() {
		r.replaceMember(call)
		replaced = append(replaced, call.member)
	}
	exit := got(r.Wait(r.f.ctx()))
	gomega.Expect(exit.Code).To(gomega.Equal(status), exit.Output)
	return replaced
}
