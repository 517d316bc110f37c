package scenarios

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// origin is a kind of cluster to move from.
type origin struct {
	name string
	// etcd is empty for Rung.
	etcd cluster.Release
	// inPlace says that its members are swapped to Rung, where otherwise a new cluster follows it.
	inPlace bool
}

func (o origin) labels() ginkgo.Labels { return tags(Move, when(o.inPlace, InPlace)) }

var fromRung = origin{name: "Rung"}

// origins returns Rung, and then every release of etcd that is at hand.
func (s *suite) origins() []origin {
	all := []origin{fromRung}
	for _, release := range s.EtcdBinaries.Releases() {
		all = append(all, origin{name: "etcd " + string(release), etcd: release})
	}
	return all
}

// moving is a spec's two clusters. The fixture's steps work on the source until
// follow is called, and then on the target. In place, the two are the same.
type moving struct {
	*fixture
	origin
	source, target *cluster.Cluster
	clients        load.Switch
	// nodes is nil unless the move is in place.
	nodes *swapSteps
}

// moveSpec registers a spec that begins with a running source.
func (s *suite) moveSpec(from origin, text string, labels ginkgo.Labels, body func(*moving), options ...option) {
	s.spec(fmt.Sprintf("from %s, %s", from.name, text), append(from.labels(), labels...), func(f *fixture) {
		ginkgo.By("starting the source")
		m := &moving{fixture: f, origin: from}
		m.source = f.setup.create(s.newest(), append(slices.Clip(options), func(c *cluster.Config) {
			// A closing adds users even where auth is off, and the source hashes their passwords.
			c.Flags = append(c.Flags, "--bcrypt-cost=4")
			if from.inPlace {
				c.Heartbeat = calmHeartbeat
			}
			for i := range c.Members {
				if from.etcd != "" {
					c.Members[i] = cluster.Settings{Binary: got(s.EtcdBinaries.Release(from.etcd))}
				} else if s.OtherConsensus != "" {
					c.Members[i].Consensus = s.OtherConsensus
				}
			}
		})...)
		if from.inPlace {
			m.target = m.source
			m.nodes = &swapSteps{scope: f.scope, load: f.load, etcd: cluster.Settings{Binary: m.source.Members()[0].Binary}, rung: f.settings(s.newest())}
		}
		must(m.source.Start(f.ctx()))
		body(m)
	})
}

// startTarget starts a cluster that follows the source, and waits for nothing.
func (m *moving) startTarget(options ...option) {
	ginkgo.GinkgoHelper()
	m.createTarget(options...)
	launch(m.target)
}

// launch starts the members that are down, and waits for nothing.
func launch(c *cluster.Cluster) {
	ginkgo.GinkgoHelper()
	for _, member := range c.Members() {
		if !member.Running() {
			must(member.Start())
		}
	}
}

func (m *moving) createTarget(options ...option) {
	ginkgo.GinkgoHelper()
	ginkgo.By("starting a cluster that follows")
	m.target = m.setup.create(m.newest(), append([]option{withFlags(got(m.source.FollowFlags())...)}, options...)...)
}

// follow starts the target or swaps the members, and waits until Rung has a verified copy.
func (m *moving) follow(options ...option) {
	ginkgo.GinkgoHelper()
	if m.inPlace {
		m.nodes.allToRung()
		return
	}
	m.startTarget(options...)
	m.awaitFollowing()
}

func (m *moving) awaitFollowing() {
	ginkgo.GinkgoHelper()
	m.await("a verified copy", func(s *admin.MoveStatus) bool { return s.Phase == admin.MoveFollowing && s.Verified > 0 })
	must(m.target.AwaitReady(m.ctx()))
}

// await waits until the status of the move satisfies a condition.
func (m *moving) await(what string, holds func(*admin.MoveStatus) bool) *admin.MoveStatus {
	ginkgo.GinkgoHelper()
	// A login is neither possible nor needed until the users are copied.
	config := m.target.ClientConfig()
	config.Username, config.Password = "", ""
	client, ctx := admin.NewClient(m.dial(config).ActiveConnection()), m.ctx()
	var move *admin.MoveStatus
	m.eventually(func() error {
		if err := m.target.Err(); err != nil {
			return gomega.StopTrying(err.Error())
		}
		status, err := client.Status(ctx)
		if errors.Is(err, rpctypes.ErrGRPCUserEmpty) {
			client = admin.NewClient(m.dial(m.target.ClientConfig()).ActiveConnection())
		}
		if err != nil {
			return err
		}
		if move = status.Move; !status.Quorum || !holds(move) {
			return fmt.Errorf("the status is %+v", *move)
		}
		return nil
	}).Should(gomega.Succeed(), "waiting for %s", what)
	return move
}

func (m *moving) status() *admin.MoveStatus {
	ginkgo.GinkgoHelper()
	return m.await("the status", func(*admin.MoveStatus) bool { return true })
}

func (m *moving) awaitPhase(phase admin.MovePhase) *admin.MoveStatus {
	ginkgo.GinkgoHelper()
	return m.await("the phase "+string(phase), func(s *admin.MoveStatus) bool { return s.Phase == phase })
}

// awaitProblem waits until the status names a problem with all the words.
func (m *moving) awaitProblem(words ...string) *admin.MoveStatus {
	ginkgo.GinkgoHelper()
	return m.await(fmt.Sprintf("a problem with %q", words), func(s *admin.MoveStatus) bool {
		return got(haveLineWith(words...).Match(strings.Join(s.Problems, "\n")))
	})
}

// step takes a step with rungctl, which must succeed.
func (m *moving) step(step admin.MoveStep, flags ...string) string {
	ginkgo.GinkgoHelper()
	output := succeeds(m.try(step, flags...))
	ginkgo.GinkgoWriter.Print(output)
	m.load.awaitTraffic()
	return output
}

func (m *moving) try(step admin.MoveStep, flags ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	return m.ctl.run(append([]string{"move", string(step)}, flags...)...)
}

// abandon runs `rungctl move abandon` with the flags that reach the source.
func (m *moving) abandon(source []string, flags ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	ginkgo.By("running rungctl move abandon " + strings.Join(flags, " "))
	args := slices.Concat([]string{"move", "abandon", "--command-timeout=30s", "--dial-timeout=30s"}, source, flags)
	exit := got(m.source.RunTool(m.ctx(), cluster.Command{Path: m.Rungctl, Args: args}))
	ginkgo.GinkgoWriter.Print(exit.Output)
	return exit
}

// viaRoute makes a target follow through a route, which the spec can cut.
func viaRoute(route *cluster.Route) option {
	return withFlags("--follow=" + strings.Join(route.Endpoints(), ","))
}

// startLoad starts a load on a cluster, which moveClients can take elsewhere.
func (m *moving) startLoad(on *cluster.Cluster) {
	ginkgo.GinkgoHelper()
	m.startLoadOf(load.Config{}, on)
}

// trailableLoad is for a spec in which the source trails for long. Revisions are replayed one at
// a time, so on a busy machine more writers would leave a return minutes of them.
var trailableLoad = load.Config{Writers: 1}

func (m *moving) startLoadOf(config load.Config, on *cluster.Cluster) {
	ginkgo.GinkgoHelper()
	w := m.load
	config.Client, config.Seed = m.clients.Configure(on.ClientConfig()), m.seed
	config.PlainEtcd = m.inPlace && slices.ContainsFunc(on.Members(), m.nodes.runsEtcd)
	w.Load, w.history = got(load.Start(m.ctx(), config)), nil
	ginkgo.DeferCleanup(w.Close)
	w.awaitTraffic()
}

// moveClients spreads the load's requests over all members of the clusters.
func (m *moving) moveClients(to ...*cluster.Cluster) {
	ginkgo.GinkgoHelper()
	var endpoints []string
	for _, c := range to {
		endpoints = append(endpoints, c.Endpoints()...)
	}
	ginkgo.By(fmt.Sprintf("moving the clients to %v", endpoints))
	must(m.clients.To(m.ctx(), m.load.Load, endpoints...))
	must(m.load.AwaitWrites(m.ctx(), 4*writesPerStep))
}

// onSource returns a client of the source, which gets in even while that is closed.
func (m *moving) onSource() *clientv3.Client {
	ginkgo.GinkgoHelper()
	return got(m.source.Client(m.ctx()))
}

// expectEqual checks that both clusters hold the same. Writes must be paused. In place
// a client reaches only one of them, so it relies on Rung's own comparison.
func (m *moving) expectEqual() {
	ginkgo.GinkgoHelper()
	if m.inPlace {
		m.nodes.awaitLevel()
		return
	}
	ginkgo.By("comparing the two clusters")
	must(check.Copy(m.ctx(), m.source, m.target))
}

// finishPlanned ends the load, in which no request may have failed, and compares
// the clusters. In place, a request may have failed while an etcd was being stopped.
func (m *moving) finishPlanned() {
	ginkgo.GinkgoHelper()
	if m.inPlace {
		m.check.finish()
		m.nodes.expectNoOtherFailure()
		return
	}
	m.check.finishPlanned()
	m.expectEqual()
}
