package etcdctl

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// leftOut are the commands that reach no server, and one that passes or fails
// by the speed of the machine.
var leftOut = []string{"completion", "help", "options", "version", "check perf"}

func TestEveryCommand(t *testing.T) {
	program := rig.EtcdTool(t, "etcdctl")
	wanted := slices.DeleteFunc(commands(t, program), func(c string) bool { return slices.Contains(leftOut, c) })
	require.Subset(t, wanted, []string{"put", "lease keep-alive"}, "the commands found in etcdctl's help")
	t.Logf("%d commands", len(wanted))

	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		t.Parallel()
		c := rig.Start(t, cluster.Config{Members: subject.Members(t, 3, rig.Newest), Flags: []string{"--bcrypt-cost=4"}})
		s := shell{t: t, ctx: rig.Context(t), program: program, cluster: c, endpoints: c.Endpoints(), history: new([]string)}
		s.keys()
		s.leases()
		s.lock()
		s.elect()
		s.mirror(subject)
		s.maintenance()
		s.alarms()
		s.auth()
		s.members(subject)
		s.downgrade()
		s.run("check datascale", `PASS`)

		for _, command := range wanted {
			assert.True(t, slices.ContainsFunc(*s.history, func(line string) bool { return strings.HasPrefix(line+" ", command+" ") }),
				"etcdctl %s has not been run", command)
		}
	})
}

func (s shell) keys() {
	s.run("put a 1", `^OK\n$`)
	s.run("put a 2 --prev-kv", `^OK\na\n1\n$`)
	s.run("put ab 3", `^OK\n$`)
	s.run("get a --prefix", `^a\n2\nab\n3\n$`)
	s.run("get a --rev=2", `^a\n1\n$`)
	s.run("get a --prefix --stream", `^a\n2\nab\n3\n$`)
	s.feed("txn", "value(\"a\") = \"1\"\n\nput b no\n\nput b yes\nget ab\n\n", `^FAILURE\n\nOK\n\nab\n3\n$`)

	watch := s.start("watch a --rev=3", `^PUT\na\n2\n$`)
	s.run("del a --prefix", `^2\n$`)
	s.awaitOutput(watch, `^PUT\na\n2\nDELETE\na\n\n$`)
	watch.Kill()

	s.run("compaction 4 --physical", `^compacted revision 4\n$`)
	s.refused("get a --rev=3", "required revision has been compacted")
	s.refused("watch a --rev=3", "required revision has been compacted")
}

func (s shell) leases() {
	id := s.run("lease grant 600", `^lease (\w+) granted with TTL\(600s\)\n$`)
	s.run("put leased 1 --lease="+id, `^OK\n$`)
	s.run("lease keep-alive --once "+id, `keepalived with TTL\(600\)`)
	s.run("lease timetolive --keys "+id, `remaining\(\d{3}s\), attached keys\(\[leased\]\)`)
	s.run("lease list", `^found 1 leases\n`+id+`\n$`)
	s.run("lease revoke "+id, `revoked`)
	s.run("get leased", `^$`)
	s.run("lease timetolive "+id, `already expired`)
}

func (s shell) lock() {
	holder := s.start("lock door --ttl=600", `^door/\w+\n`)
	waiter := s.start("lock door --ttl=600", `^$`)
	s.eventually("get door/ --prefix --keys-only", `^(door/\w+\n\n){2}$`)
	require.Empty(s.t, waiter.Output(), "two hold the lock")
	holder.Signal(syscall.SIGINT)
	s.awaitOutput(waiter, `^door/\w+\n`)
	waiter.Signal(syscall.SIGINT)
	s.eventually("get door/ --prefix", `^$`)
}

func (s shell) elect() {
	first := s.start("elect chair ada", `^chair/\w+\nada\n`)
	observer := s.start("elect chair --listen", `\nada\n$`)
	second := s.start("elect chair grace", `^$`)
	first.Signal(syscall.SIGINT)
	s.awaitOutput(observer, `\nada\nchair/\w+\ngrace\n$`)
	observer.Kill()
	second.Signal(syscall.SIGINT)
	s.eventually("get chair/ --prefix", `^$`)
}

func (s shell) mirror(subject rig.Subject) {
	replica := rig.Start(s.t, cluster.Config{Members: subject.Members(s.t, 1, rig.Newest)}).Members()[0]
	s.run("put mirrored/1 old", `OK`)
	mirror := s.start("make-mirror --prefix=mirrored/ "+replica.ClientURL(), ``)
	defer mirror.Kill()
	s.at(replica).eventually("get mirrored/1", `old`)
	s.run("put mirrored/2 new", `OK`)
	s.at(replica).eventually("get mirrored/2", `new`)
}

func (s shell) maintenance() {
	s.run("endpoint health --cluster", `^(\S+ is healthy: .*\n){3}$`)
	newest := regexp.QuoteMeta(admin.Releases().Newest().Version.String())
	s.run("endpoint status", `^(\S+, \w+, `+newest+`, `+newest+`, .*\n){3}$`)
	require.NoError(s.t, s.cluster.AwaitReady(s.ctx))
	hash := s.at(s.cluster.Members()[0]).run("endpoint hashkv --rev=6", `^\S+, (\d+, 6)\n$`)
	s.run("endpoint hashkv --rev=6", `^(\S+, `+hash+`\n){3}$`)
	s.run("defrag --cluster", `^(Finished defragmenting .*\n){3}$`)
	s.at(s.cluster.Members()[0]).run("snapshot save backup.db", `Snapshot saved at backup.db`)

	members, err := s.cluster.LeaderLast(s.ctx)
	require.NoError(s.t, err)
	s.run(fmt.Sprintf("move-leader %x", members[0].ID()), fmt.Sprintf(`Leadership transferred from %x to %x`, members[2].ID(), members[0].ID()))
	leader, err := s.cluster.Leader(s.ctx)
	require.NoError(s.t, err)
	require.Equal(s.t, members[0].Name, leader.Name)
}

func (s shell) alarms() {
	s.run("alarm list", `^$`)
	client, err := s.cluster.Client(s.ctx)
	require.NoError(s.t, err)
	_, err = pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(s.ctx,
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: s.cluster.Members()[0].ID(), Alarm: pb.AlarmType_NOSPACE})
	require.NoError(s.t, err)
	s.run("alarm list", `alarm:\s*NOSPACE`)
	s.refused("put full 1", "database space exceeded")
	s.run("alarm disarm", `alarm:\s*NOSPACE`)
	s.run("put full 1", `OK`)
}

func (s shell) auth() {
	// A member that is behind would take a new client for an anonymous one.
	s = s.at(s.cluster.Members()[0])
	s.run("user add root:secret", `User root created`)
	s.run("user grant-role root root", `Role root is granted to user root`)
	s.run("user add alice:one", `User alice created`)
	s.run("role add app", `Role app created`)
	s.run("role grant-permission app --prefix readwrite app/", `Role app updated`)
	s.run("user grant-role alice app", `Role app is granted to user alice`)
	s.run("auth enable", `Authentication Enabled`)

	const asRoot = " --user=root:secret"
	s.run("auth status"+asRoot, `Authentication Status: true`)
	s.refused("get app/1", "user name is empty")
	s.run("put app/1 1 --user=alice:one", `OK`)
	s.refused("put other 1 --user=alice:one", "permission denied")
	s.run("user list"+asRoot, `^alice\nroot\n$`)
	s.run("user get alice"+asRoot, `^User: alice\nRoles: app\n$`)
	s.run("role list"+asRoot, `^app\n$`)
	s.run("role get app"+asRoot, `KV Write:\n\t`+regexp.QuoteMeta(`[app/, app0) (prefix app/)`))

	s.feed("user passwd alice --interactive=false"+asRoot, "two\n", `Password updated`)
	s.refused("get app/1 --user=alice:one", "authentication failed")
	s.run("role revoke-permission app --prefix app/"+asRoot, `is revoked from role app`)
	s.refused("get app/1 --user=alice:two", "permission denied")
	s.run("user revoke-role alice app"+asRoot, `Role app is revoked from user alice`)
	s.run("role delete app"+asRoot, `Role app deleted`)
	s.run("user delete alice"+asRoot, `User alice deleted`)
	s.run("auth disable"+asRoot, `Authentication Disabled`)
}

func (s shell) members(subject rig.Subject) {
	s.run("member list", `^(\w+, started, m\d, \S+, \S+, false\n){3}$`)

	// etcd refuses changes until its members have been connected for a while.
	s.eventually("member add absent --learner --peer-urls=http://"+rig.FreeAddress(s.t).String(), `added as learner(?s:.*)ETCD_INITIAL_CLUSTER_STATE="existing"`)
	absent := s.run("member list", `(\w+), unstarted, `)
	moved := "http://" + rig.FreeAddress(s.t).String()
	s.run("member update "+absent+" --peer-urls="+moved, `updated in cluster`)
	s.run("member list", absent+`, unstarted, , `+moved)
	s.refused("member promote "+absent, "can only promote a learner member which is in sync with leader")
	s.run("member remove "+absent, `removed from cluster`)
	s.refused("member remove "+absent, "member not found")

	learner, err := s.cluster.Join(s.ctx, subject.Members(s.t, 1, rig.Newest)[0], cluster.Learner)
	require.NoError(s.t, err)
	s.eventually(fmt.Sprintf("member promote %x", learner.ID()), `promoted in cluster`)
	s.run("member list", `^(\w+, started, m\d, \S+, \S+, false\n){4}$`)
	require.NoError(s.t, s.cluster.Remove(s.ctx, learner))
}

func (s shell) downgrade() {
	s.refused("downgrade validate 3.7", "invalid downgrade target version")
	s.refused("downgrade validate foo", "wrong downgrade target version format")
	s.run("downgrade validate 3.6", `Downgrade validate success, cluster version 3\.7\n`)
	s.run("downgrade enable 3.6", `Downgrade enable success, cluster version 3\.7\n`)
	require.NoError(s.t, s.cluster.AwaitVersions(s.ctx, cluster.Versions{Cluster: "3.6", Storage: "3.6"}))
	s.run("endpoint status", `^(.*, 3\.6\.0, true\n){3}$`)
	s.run("downgrade cancel", `Downgrade cancel success, cluster version 3\.6\n`)
	require.NoError(s.t, s.cluster.AwaitVersions(s.ctx, cluster.Settled(rig.Newest)))
}
