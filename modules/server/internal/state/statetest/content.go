package statetest

import (
	"fmt"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const leaseID, leaseSerial = -7, 99

// Compressible is a value that a cluster with compression stores compressed.
var Compressible = strings.Repeat("again ", 20)

// Put is the command that sets a key.
func Put(key, value string) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Put{Put: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}}
}

// Checkpoint is a checkpoint of the lease that [Member.Populate] grants.
func Checkpoint() *recordpb.Command {
	return leaseCommand(&recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Checkpoint{Checkpoint: &recordpb.LeaseCheckpoint{
		Term: uint64(term), Leases: []*recordpb.CheckpointedLease{{Id: leaseID, Serial: leaseSerial, TimeLeft: 30_000}},
	}}})
}

func leaseCommand(c *recordpb.LeaseCommand) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Lease{Lease: c}}
}

func authCommand(c *recordpb.AuthCommand) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Auth{Auth: c}}
}

// Populate puts rows in every table, and uses every feature, that the cluster
// version has. The rows are the same in every run, and goldens depend on them.
func (m *Member) Populate() {
	m.t.Helper()
	at := m.Members.ClusterVersion()
	self := membership.Identity{
		ID: m.Dir.Stamp().MemberID, Name: "one", ClientURLs: []string{"http://127.0.0.1:2379"}, Backend: "memory", Consensus: Consensus,
	}
	leased := Put("leased", "")
	leased.GetPut().Lease = leaseID
	m.Apply(
		m.Cluster(membership.Announce(self, version.Range{Oldest: release.All().Base(), Newest: at})),
		leaseCommand(&recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Grant{Grant: &recordpb.LeaseGrant{Id: leaseID, Ttl: 60, Serial: leaseSerial}}}),
		Put("a", "1"), Put("a", "2"), Put("gone", "soon"), Put("a", "3"), Put("big", Compressible), leased,
		&recordpb.Command{Op: &recordpb.Command_Txn{Txn: &pb.TxnRequest{Success: []*pb.RequestOp{
			{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte("gone")}}},
			{Request: &pb.RequestOp_RequestPut{RequestPut: Put("a", "4").GetPut()}},
		}}}},
		authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: "reader"}}}),
		authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleGrantPermission{RoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{
			Name: "reader", Perm: &authpb.Permission{Key: []byte("a"), RangeEnd: []byte("b")},
		}}}),
		authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserAdd{UserAdd: &pb.AuthUserAddRequest{Name: "ada", HashedPassword: "aGFzaA=="}}}),
		authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: "ada", Role: "reader"}}}),
	)
	if m.Members.Enabled(release.LeaseCheckpoints) {
		m.Apply(Checkpoint())
	}
	m.Compact(4)
}

// Jump leaves a gap up to a revision, as a restore does. Populate leaves none, so that
// its revisions are the same at every version.
func (m *Member) Jump(target int64) {
	m.t.Helper()
	Check(m.t, m.Machine.UpdateKeys(func(keys *mvcc.Writer) error { keys.Jump(target); return nil }))
}

// Content lists what clients can see of a state: history, leases and auth.
func Content(t testing.TB, r backend.Reader) []string {
	t.Helper()
	store, err := mvcc.ReadSummary(r)
	Check(t, err)
	lines := []string{fmt.Sprintf("revision %d, compacted %d, %d keys", store.Revision, store.CompactRevision, store.Keys)}
	Check(t, mvcc.Export(t.Context(), r, func(c mvcc.Change) error {
		lines = append(lines, fmt.Sprintf("%d.%d deleted=%t %q=%q created %d, version %d, lease %d",
			c.Revision, c.Sub, c.Deleted, c.KV.Key, c.KV.Value, c.KV.CreateRevision, c.KV.Version, c.KV.Lease))
		return nil
	}))
	Check(t, lease.Export(r, func(l lease.Record) error {
		lines = append(lines, fmt.Sprintf("lease %d, TTL %d", l.ID, l.TTL))
		return nil
	}))
	state, err := auth.Export(r)
	Check(t, err)
	lines = append(lines, fmt.Sprintf("auth %t, revision %d", state.Enabled, state.Revision))
	for _, u := range state.Users {
		lines = append(lines, fmt.Sprintf("user %s, password %q, roles %s", u.Name, u.Password, u.Roles))
	}
	for _, role := range state.Roles {
		lines = append(lines, fmt.Sprintf("role %s", role.Name))
		for _, p := range role.KeyPermission {
			lines = append(lines, fmt.Sprintf("  %s %q to %q", p.PermType, p.Key, p.RangeEnd))
		}
	}
	return lines
}

// Content is [Content] of the committed state.
func (m *Member) Content() (lines []string) {
	m.t.Helper()
	m.Read(func(view backend.View) { lines = Content(m.t, view) })
	return lines
}

// Rows lists the stored rows of some tables.
func (m *Member) Rows(tables ...backend.Table) (lines []string) {
	m.t.Helper()
	m.Read(func(view backend.View) {
		for _, table := range tables {
			rows := view.Cursor(table, nil, nil)
			for rows.Next() {
				lines = append(lines, fmt.Sprintf("%d %x %x", table, rows.Key(), rows.Value()))
			}
			Check(m.t, rows.Close())
		}
	})
	return lines
}

// Equal fails the test at the first line that differs.
func Equal(t testing.TB, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("line %d is\n%.300s\nand should be\n%.300s", i+1, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("there are %d lines, and should be %d", len(got), len(want))
	}
}
