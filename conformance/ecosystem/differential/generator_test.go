package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// generator takes random steps against the reference server and records them.
// Names come from small pools, so that requests collide.
type generator struct {
	random    *rand.Rand
	reference *session
	take      func(step) answer

	compacted int64
	authOn    bool
	streams   []streamID
	logins    map[streamID]login
	opened    streamID
}

const (
	rootPassword = "secret"
	maxStreams   = 3
)

func pick[T any](g *generator, from ...T) T { return from[g.random.IntN(len(from))] }

func (g *generator) oneIn(n int) bool { return g.random.IntN(n) == 0 }

func (g *generator) call(by user, rpc protoreflect.Name, request proto.Message) answer {
	return g.take(call{by, rpc, request})
}

// caller is mostly someone who may succeed.
func (g *generator) caller() user {
	switch {
	case g.oneIn(25):
		return pick(g, anonymous, forger, root, "alice")
	case g.authOn:
		return pick(g, root, root, "alice", "bob")
	default:
		return anonymous
	}
}

func (g *generator) admin() user {
	if !g.authOn {
		return anonymous
	}
	return root
}

// prepare makes the users that authentication needs, and two that can do a part
// of what is asked.
func (g *generator) prepare() {
	g.call(anonymous, "AuthEnable", &pb.AuthEnableRequest{})
	g.call(anonymous, "UserAdd", &pb.AuthUserAddRequest{Name: "root", Password: rootPassword})
	g.call(anonymous, "AuthEnable", &pb.AuthEnableRequest{})
	g.call(anonymous, "UserGrantRole", &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"})
	g.provide("alice", "red", &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte("a"), RangeEnd: []byte("c")})
	g.provide("bob", "blue", &authpb.Permission{PermType: authpb.Permission_READ, Key: []byte{0}, RangeEnd: []byte{0}})
}

func (g *generator) provide(name, role string, permission *authpb.Permission) {
	g.call(g.admin(), "UserAdd", &pb.AuthUserAddRequest{Name: name, Password: "one"})
	g.call(g.admin(), "RoleAdd", &pb.AuthRoleAddRequest{Name: role})
	g.call(g.admin(), "RoleGrantPermission", &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: permission})
	g.call(g.admin(), "UserGrantRole", &pb.AuthUserGrantRoleRequest{User: name, Role: role})
}

// next takes a step, or a few that belong together.
func (g *generator) next() {
	switch n := g.random.IntN(200); {
	case n < 40:
		g.call(g.caller(), "Put", g.put())
	case n < 72:
		g.call(g.caller(), "Range", g.rangeRequest())
	case n < 80:
		g.call(g.caller(), "RangeStream", g.streamRequest())
	case n < 87:
		g.call(g.caller(), "DeleteRange", g.deleteRange())
	case n < 132:
		g.call(g.caller(), "Txn", g.txn(3))
	case n < 135:
		g.compact()
	case n < 141:
		g.watch()
	case n < 165:
		g.leaseCall()
	case n < 189:
		g.authCall()
	case n < 199:
		g.login()
	default:
		g.switchAuth()
	}
}

func (g *generator) compact() {
	// A watcher that is behind would see more or less, depending on how far.
	g.drain()
	request := &pb.CompactionRequest{Revision: g.revision(), Physical: g.oneIn(2)}
	if !g.call(g.caller(), "Compact", request).failed() {
		g.compacted = request.Revision
	}
}

func (g *generator) watch() {
	if len(g.streams) == maxStreams {
		g.drain()
		g.take(closeWatch(g.streams[0]))
		g.forget(g.streams[0])
	}
	g.opened++
	open := openWatch{by: g.caller(), stream: g.opened}
	for range 1 + g.random.IntN(4) {
		open.watchers = append(open.watchers, g.watcher(len(open.watchers)))
	}
	g.take(open)
	g.streams = append(g.streams, g.opened)
	if g.authOn {
		g.logins[g.opened] = login{user: open.by}
	}
	g.drain()
}

func (g *generator) forget(stream streamID) {
	g.streams = slices.DeleteFunc(g.streams, func(s streamID) bool { return s == stream })
	delete(g.logins, stream)
}

// drain first moves past every start revision, short of which etcd reports no
// progress.
func (g *generator) drain() {
	g.call(g.admin(), "Put", &pb.PutRequest{Key: []byte("tick")})
	for _, stream := range g.streams {
		g.take(drainWatch(stream))
	}
}

func (g *generator) leaseCall() {
	by, id := g.caller(), g.leaseID()
	switch g.random.IntN(9) {
	case 0, 1, 2:
		// The server would choose an ID of zero, and short leases would expire.
		g.call(by, "LeaseGrant", &pb.LeaseGrantRequest{ID: id, TTL: pick[int64](g, 1000, 2000, 9e9, 9e9+1)})
	case 3:
		g.call(by, "LeaseRevoke", &pb.LeaseRevokeRequest{ID: id})
	case 4, 5:
		g.call(by, "LeaseKeepAlive", &pb.LeaseKeepAliveRequest{ID: id})
	case 6, 7:
		g.call(by, "LeaseTimeToLive", &pb.LeaseTimeToLiveRequest{ID: id, Keys: g.oneIn(2)})
	default:
		g.call(by, "LeaseLeases", &pb.LeaseLeasesRequest{})
	}
}

func (g *generator) authCall() {
	by := pick(g, g.admin(), g.caller())
	name := pick(g, "alice", "alice", "bob", "bob", "carol", "")
	role := pick(g, "red", "red", "blue", "blue", "green", "")
	if g.oneIn(15) {
		role = "root"
	}
	// With authentication on, root is protected from what would lock it out.
	victim := name
	if g.authOn && g.oneIn(4) {
		victim = "root"
	}
	key, end := g.span()
	switch g.random.IntN(22) {
	case 0, 1, 2:
		options := pick(g, nil, nil, &authpb.UserAddOptions{}, &authpb.UserAddOptions{NoPassword: true})
		g.call(by, "UserAdd", &pb.AuthUserAddRequest{Name: name, Password: g.password(), Options: options})
	case 3:
		g.restrict(by, "UserDelete", &pb.AuthUserDeleteRequest{Name: victim})
	case 4:
		g.restrict(by, "UserChangePassword", &pb.AuthUserChangePasswordRequest{Name: name, Password: g.password()})
	case 5, 6, 7:
		g.call(by, "UserGrantRole", &pb.AuthUserGrantRoleRequest{User: name, Role: role})
	case 8:
		g.restrict(by, "UserRevokeRole", &pb.AuthUserRevokeRoleRequest{Name: victim, Role: role})
	case 9:
		g.call(by, "UserGet", &pb.AuthUserGetRequest{Name: victim})
	case 10:
		g.call(by, "UserList", &pb.AuthUserListRequest{})
	case 11, 12:
		g.call(by, "RoleAdd", &pb.AuthRoleAddRequest{Name: role})
	case 13:
		if g.authOn || role != "root" {
			g.restrict(by, "RoleDelete", &pb.AuthRoleDeleteRequest{Role: role})
		}
	case 14, 15, 16, 17:
		permission := &authpb.Permission{PermType: authpb.Permission_Type(g.random.IntN(3)), Key: key, RangeEnd: end}
		if g.oneIn(30) {
			permission = nil
		}
		g.restrict(by, "RoleGrantPermission", &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: permission})
	case 18:
		g.restrict(by, "RoleRevokePermission", &pb.AuthRoleRevokePermissionRequest{Role: role, Key: key, RangeEnd: end})
	case 19:
		g.call(by, "RoleGet", &pb.AuthRoleGetRequest{Role: role})
	case 20:
		g.call(by, "RoleList", &pb.AuthRoleListRequest{})
	default:
		g.call(by, "AuthStatus", &pb.AuthStatusRequest{})
	}
}

func (g *generator) password() string { return pick(g, "one", "one", "one", "two") }

func (g *generator) login() {
	g.call(anonymous, "Authenticate", &pb.AuthenticateRequest{Name: pick(g, "alice", "alice", "bob", "bob", "carol", ""), Password: g.password()})
}

func (g *generator) switchAuth() {
	if g.authOn {
		g.authOn = g.call(g.caller(), "AuthDisable", &pb.AuthDisableRequest{}).failed()
		return
	}
	g.drain()
	g.authOn = true
	if enabled := g.call(anonymous, "AuthEnable", &pb.AuthEnableRequest{}); enabled.failed() {
		panic(fmt.Sprint("the generator has locked itself out: ", enabled))
	}
	g.expectLosses()
	g.call(anonymous, "Authenticate", &pb.AuthenticateRequest{Name: "root", Password: rootPassword})
	g.call(anonymous, "Authenticate", &pb.AuthenticateRequest{Name: "alice", Password: "one"})
	g.call(anonymous, "Authenticate", &pb.AuthenticateRequest{Name: "bob", Password: "one"})
}
