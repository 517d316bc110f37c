package uploader

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// randomCommand returns one that the cluster accepts.
func randomCommand(r *rand.Rand, m *member) *recordpb.Command {
	key := func() string { return fmt.Sprint("k", r.IntN(12)) }
	leases := slices.Sorted(maps.Keys(m.Leases.TTLs()))
	lease := func(c *recordpb.LeaseCommand) *recordpb.Command {
		return &recordpb.Command{Op: &recordpb.Command_Lease{Lease: c}}
	}
	users := func(c *recordpb.AuthCommand) *recordpb.Command {
		return &recordpb.Command{Op: &recordpb.Command_Auth{Auth: c}}
	}
	name, view := fmt.Sprint("n", r.IntN(3)), m.Auth.View()
	switch n := r.IntN(20); {
	case n < 2:
		return lease(&recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Grant{Grant: &recordpb.LeaseGrant{Id: r.Int64() - 1<<62, Ttl: 100 + r.Int64N(100)}}})
	case n < 4 && len(leases) > 0:
		return lease(&recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Revoke{Revoke: &recordpb.LeaseRevoke{Id: leases[r.IntN(len(leases))]}}})
	case n == 4 && view.User(name) == nil:
		return users(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserAdd{UserAdd: &pb.AuthUserAddRequest{Name: name, HashedPassword: "aGFzaA=="}}})
	case n == 4:
		return users(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserDelete{UserDelete: &pb.AuthUserDeleteRequest{Name: name}}})
	case n <= 6 && view.Role(name) == nil:
		return users(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: name}}})
	case n == 5 && view.User(name) != nil && r.IntN(2) == 0:
		return users(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: name, Role: name}}})
	case n == 5:
		return users(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleDelete{RoleDelete: &pb.AuthRoleDeleteRequest{Role: name}}})
	case n == 6:
		return users(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleGrantPermission{RoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{
			Name: name, Perm: &authpb.Permission{Key: []byte(key())},
		}}})
	case n == 7:
		return &recordpb.Command{Op: &recordpb.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte(key()), RangeEnd: []byte("k6")}}}
	case n == 8 && m.Keys.Revision() > m.Keys.CompactRevision():
		return &recordpb.Command{Op: &recordpb.Command_Compact{Compact: &pb.CompactionRequest{Revision: m.Keys.Revision()}}}
	case n < 11: // one revision that fills several files
		txn := new(pb.TxnRequest)
		for i := range 1 + r.IntN(10) {
			put := statetest.Put(fmt.Sprint("k", i), statetest.Compressible).GetPut()
			txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		return &recordpb.Command{Op: &recordpb.Command_Txn{Txn: txn}}
	}
	put := statetest.Put(key(), fmt.Sprint(r.Int()))
	if len(leases) > 0 && r.IntN(2) == 0 {
		put.GetPut().Lease = leases[r.IntN(len(leases))]
	}
	return put
}

var changeLine = regexp.MustCompile(`^\d+\.\d+ deleted=(\w+) ("[^"]*")=.* lease (-?\d+)$`)

// present reduces a state's content to the newest change of each key that exists, and with others,
// the leases and users. A segment records a compaction only at its end.
func present(content []string, others bool) (lines []string) {
	keys := map[string]string{}
	for _, line := range content[1:] {
		switch change := changeLine.FindStringSubmatch(line); {
		case change != nil && change[1] == "true":
			delete(keys, change[2])
		case change != nil:
			keys[change[2]] = line
		case others:
			lines = append(lines, line)
		}
	}
	revision, _, _ := strings.Cut(content[0], ",")
	return slices.Concat([]string{revision}, slices.Sorted(maps.Values(keys)), lines)
}

// randomRun changes the leader, restarts members and fails uploads beside random commands. Without
// restarts, every journal reaches back to the timeline's end.
func randomRun(c *cluster, r *rand.Rand, restarts bool) {
	for range 120 {
		c.apply(randomCommand(r, c.leader))
		switch r.IntN(30) {
		case 0:
			c.elect(c.members[r.IntN(len(c.members))])
		case 1: // the former leader has yet to notice
			c.term++
			c.leader = c.members[r.IntN(len(c.members))]
			c.leader.cfg.Leadership.OnLeader(c.leader.id, c.term)
		case 2:
			c.store.down()
		case 3:
			flaky := rand.New(rand.NewPCG(r.Uint64(), 0))
			c.store.set(func(string, bool) error { return []error{errDown, nil, nil, nil}[flaky.IntN(4)] })
		case 4, 5:
			c.store.set(nil)
		case 6:
			if restarts {
				c.start(c.members[r.IntN(len(c.members))])
			}
		case 7, 8, 9, 10, 11, 12:
			c.wait(time.Duration(r.IntN(1500)) * time.Millisecond)
		}
	}
	c.store.set(nil)
	c.elect(c.leader)
	c.settle()
}

func TestEveryPointRestoresToWhatTheClusterHad(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			// Snapshots follow the retention, and a check that fails would begin a timeline.
			adjust := func(cfg *Config) { cfg.Retention, cfg.CheckInterval = 8*time.Second, 3*time.Second }
			run(t, 2, adjust, func(t *testing.T, c *cluster) {
				exact := seed%2 == 0
				randomRun(c, rand.New(rand.NewPCG(seed, 1)), !exact)
				c.expectTimelines(1, "")
				c.expectEnd(1)
				c.expectWhole()
				if status := c.leader.Status(); status.Check.Time.IsZero() || status.BehindSeconds != 0 {
					t.Fatalf("the status is %+v", status)
				}
				oldest, compared := c.timelines()[0].Oldest, 0
				for i, s := range c.states {
					var targets []timeline.Target
					if s.revision >= oldest.Revision && (i+1 == len(c.states) || c.states[i+1].revision > s.revision) {
						targets = append(targets, timeline.Target{Revision: s.revision})
					}
					if exact && s.time.After(oldest.Time) {
						targets = append(targets, timeline.Target{Time: s.time.Add(time.Millisecond / 2), OrEnd: true})
					}
					for _, target := range targets {
						got, err := c.restore(target)
						check(t, err)
						if got, want := present(got, exact), present(s.content, exact); !slices.Equal(got, want) {
							t.Fatalf("%v gives\n%s\nwant\n%s", target, strings.Join(got, "\n"), strings.Join(want, "\n"))
						}
						expectLeasesOfKeys(t, got)
						compared++
					}
				}
				if compared < 5 {
					t.Fatalf("only %d points were within the retention", compared)
				}
			})
		})
	}
}

func expectLeasesOfKeys(t *testing.T, content []string) {
	for _, line := range present(content, false) {
		change := changeLine.FindStringSubmatch(line)
		if change != nil && change[3] != "0" && !strings.Contains(strings.Join(content, "\n"), "\nlease "+change[3]+",") {
			t.Fatalf("the lease of %s would never end", line)
		}
	}
}
