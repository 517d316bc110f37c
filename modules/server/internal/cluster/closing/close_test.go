package closing

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

const (
	rungID = 0xabcdef0123456789
	key    = "the key"
)

// operator is what has the root role on an open source.
type operator struct {
	Login
	certificate string
}

type setup struct {
	users auth.State
	operator
}

var (
	asRoot   = operator{Login: Login{"root", "r"}}
	everyday = []string{"root r root", "ops o root app", "kube - root", "alice a app", "bob - app other", "odd ? app", "role root", "role app r:a rw:a-c w:x", "role other"}

	setups = map[string]setup{
		"no users":                  {users: users(false)},
		"users with auth off":       {users: users(false, everyday...)},
		"root without its role":     {users: users(false, "root r app", "role app r:a")},
		"an admin but no root":      {users: users(false, "ops o root")},
		"names like Rung's own":     {users(true, "root r root", "rung-mover m root", "rung-move-app a rung-movers", "role rung-movers r:a"), operator{Login: Login{"rung-mover", "m"}}},
		"root's password":           {users(true, everyday...), asRoot},
		"another admin's password":  {users(true, everyday...), operator{Login: Login{"ops", "o"}}},
		"an admin's certificate":    {users(true, everyday...), operator{certificate: "kube"}},
		"root's certificate":        {users(true, "root - root", "alice a"), operator{certificate: "root"}},
		"a certificate of a nobody": {users(true, "root r root"), operator{asRoot.Login, "nobody"}},
	}
)

func (o operator) rung(f *fake) *follower {
	return &follower{link: link{f, o.certificate}, key: key, follow: o.Login}
}

func (o operator) abandon(t *testing.T, f *fake, force bool) (Abandoned, error) {
	return Abandon(t.Context(), Enter(link{f, o.certificate}, Credentials{Login: o.Login}, time.Second), force)
}

func (o operator) admitted(f *fake) bool {
	view := f.store.View()
	return !view.Enabled() || f.admits(o.Login) || slices.Contains(view.User(o.certificate).GetRoles(), auth.Root)
}

func closingOf(s auth.State) Closing { return Closing{ClusterID: rungID, Key: key, Users: s} }

func (s setup) closed(t *testing.T) *fake {
	t.Helper()
	f := newFake(t, s.users)
	must(t, Close(t.Context(), s.rung(f), closingOf(s.users), true))
	return f
}

// eachSetup runs on a fake clock, so that Abandon does not wait.
func eachSetup(t *testing.T, test func(*testing.T, setup)) {
	for name, s := range setups {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, s) }) })
	}
}

// failEach runs work on copies of a source, with a failure at each request in turn, and
// at last with none. It then checks each copy.
func failEach(t *testing.T, start *fake, work func(*fake) error, check func(*fake)) {
	t.Helper()
	for n, reached := 2, true; reached; n++ {
		f := start.clone(t)
		f.failAt, f.applied, f.jwt = n/2, n%2 == 1, n/2%2 == 1
		err := work(f)
		if reached = f.requests >= f.failAt; !reached {
			must(t, err)
		}
		// A request that is lost leaves what the one before it has left.
		if f.failAt = 0; f.applied || n == 2 || !reached {
			check(f)
		}
	}
}

// expectClosed checks the source against the rules, and not against record.closed.
func expectClosed(t *testing.T, f *fake, want auth.State) {
	t.Helper()
	have, rung := directoryOf(f.state(t)), directoryOf(want)
	if !have.Enabled || !f.admits(Login{User, key}) {
		t.Fatalf("Rung has not taken the source:\n%s", describe(f.state(t)))
	}
	if open := f.admits(Login{rescue, RescuePassword}); open == want.Enabled {
		t.Fatalf("the documented password works: %v, with auth on: %v", open, want.Enabled)
	}
	for name, a := range have.Users {
		admin, isStandIn := strings.CutPrefix(name, standInPrefix)
		switch {
		case isStandIn && (!rung.Users[admin].has(auth.Root) || string(a.Hash) != string(rung.Users[admin].Hash)):
			t.Fatalf("%s stands in for no admin", name)
		case isStandIn, name == User, name == rescue:
		case !rung.hasUser(name) && name != auth.Root, !a.NoPassword && string(a.Hash) != string(lockedHash):
			t.Fatalf("%s is not locked", name)
		case a.has(rescue) != (want.Enabled && rung.Users[name].has(auth.Root)), a.has(auth.Root) != (name == auth.Root), len(a.without(Reserved).Roles) > 0 && name != auth.Root:
			t.Fatalf("%s has the roles %v", name, a.Roles)
		}
	}
	if differences := changes(outline(have.own()), outline(rung)); len(differences) > 0 {
		t.Fatalf("the source lacks %v", differences)
	}
}

// expectWaysBack checks that Open, and Abandon by one of the operators, each give one of the states.
func expectWaysBack(t *testing.T, f *fake, operators []operator, oneOf ...auth.State) {
	t.Helper()
	opened := f.clone(t)
	_, err := Open(t.Context(), operators[0].rung(opened), rungID, "", 0)
	must(t, err)
	opened.expect(t, oneOf...)

	abandoned := f.clone(t)
	for _, o := range operators {
		if _, err = o.abandon(t, abandoned, false); !errors.Is(err, ErrNoWayIn) {
			break
		}
	}
	must(t, err)
	abandoned.expect(t, oneOf...)
}

func expectBegun(t *testing.T, f *fake, s setup) {
	t.Helper()
	begun, err := Begun(t.Context(), link{f, auth.Root})
	must(t, err)
	if changed := describe(f.state(t)) != describe(s.users); begun != changed {
		t.Fatalf("Begun = %v on\n%s", begun, describe(f.state(t)))
	}
	if !s.admitted(f) && !f.admits(Login{User, key}) {
		t.Fatalf("Rung cannot forward to\n%s", describe(f.state(t)))
	}
}

func TestCloseFailsAtEveryRequest(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		failEach(t, newFake(t, s.users),
			func(f *fake) error { return Close(t.Context(), s.rung(f), closingOf(s.users), true) },
			func(f *fake) {
				expectBegun(t, f, s)
				expectWaysBack(t, f, []operator{s.operator}, s.users)
				must(t, Close(t.Context(), s.rung(f), closingOf(s.users), false))
				expectClosed(t, f, s.users)
				expectWaysBack(t, f, []operator{s.operator}, s.users)
			})
	})
}

func TestOpenFailsAtEveryRequest(t *testing.T) {
	eachSetup(t, func(t *testing.T, s setup) {
		closed := s.closed(t)
		failEach(t, closed,
			func(f *fake) error {
				_, err := Open(t.Context(), s.rung(f), rungID, "", closed.state(t).Revision+3)
				return err
			},
			func(f *fake) {
				expectBegun(t, f, s)
				expectWaysBack(t, f, []operator{s.operator}, s.users)
				must(t, Close(t.Context(), s.rung(f), closingOf(s.users), false))
				expectClosed(t, f, s.users)
			})
	})
}

func TestCloseAgainFailsAtEveryRequest(t *testing.T) {
	small := []string{"root r root", "alice a app", "role app r:a rw:a-c"}
	for name, c := range map[string]struct{ from, to setup }{
		"users and roles change": {
			setup{users(true, "root r root", "alice a app", "bob b gone", "eve - app", "role app r:a rw:a-c", "role gone r:g"), asRoot},
			setup{users(true, "root r root", "alice a2 new", "carol c app", "eve e app", "role app r:a r:a-c", "role new w:n"), asRoot},
		},
		"root's password changes": {setup{users(true, small...), asRoot}, setup{users(true, "root r2 root"), operator{Login: Login{"root", "r2"}}}},
		"the admin changes": {
			setup{users(true, "root - root", "old - root"), operator{certificate: "old"}},
			setup{users(true, "root - root", "old -", "new - root"), operator{certificate: "new"}},
		},
		"auth is turned on":    {setup{users: users(false)}, setup{users(true, append(small, "role root")...), asRoot}},
		"auth is turned off":   {setup{users(true, append(small, "role root")...), asRoot}, setup{users: users(false)}},
		"root gets a password": {setup{users(true, "root - root"), operator{certificate: "root"}}, setup{users(true, small...), asRoot}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				operators := []operator{c.from.operator, c.to.operator}
				failEach(t, c.from.closed(t),
					func(f *fake) error { return Close(t.Context(), c.from.rung(f), closingOf(c.to.users), true) },
					func(f *fake) {
						if removed, err := Removed(t.Context(), c.from.rung(f)); err != nil || len(removed) > 0 {
							t.Fatalf("Removed = %v, %v, but nobody has removed anything", removed, err)
						}
						expectWaysBack(t, f, operators, c.from.users, c.to.users)
						must(t, Close(t.Context(), c.from.rung(f), closingOf(c.to.users), true))
						expectClosed(t, f, c.to.users)
						expectWaysBack(t, f, operators[1:], c.to.users)
					})
			})
		})
	}
}

func TestCloseMakesFewRequestsForSmallChanges(t *testing.T) {
	lines := []string{"root r root", "role app r:a"}
	for i := range 300 {
		lines = append(lines, fmt.Sprintf("user%d p app", i))
	}
	s := setup{users(true, lines...), asRoot}
	f := s.closed(t)
	conn := s.rung(f)
	_, err := Begun(t.Context(), conn) // logs in
	must(t, err)
	for _, c := range []struct {
		users auth.State
		most  int
	}{{s.users, 4}, {users(true, append(lines, "new n app")...), 13}} {
		f.requests = 0
		if must(t, Close(t.Context(), conn, closingOf(c.users), true)); f.requests > c.most {
			t.Errorf("Close made %d requests, want at most %d", f.requests, c.most)
		}
		expectClosed(t, f, c.users)
	}
}

func TestCloseMendsWhatOthersHaveDone(t *testing.T) {
	s := setups["root's certificate"]
	for name, cmds := range map[string][]*command{
		"auth off":     {commandOf(new(pb.AuthDisableRequest))},
		"another key":  {setHash(User, cheapHash("other"))},
		"no Rung":      {userDelete(User)},
		"a password":   {setHash("alice", cheapHash("a")), grantRole("alice", auth.Root)},
		"a proxy":      {userAdd(ProxyPrefix+"1", account{NoPassword: true})},
		"empty record": {roleAdd(recordRole(7))},
	} {
		t.Run(name, func(t *testing.T) {
			f := s.closed(t)
			f.do(t, cmds...)
			must(t, Close(t.Context(), s.rung(f), closingOf(s.users), true))
			expectClosed(t, f, s.users)
		})
	}
}

func TestCloseTakesANewKey(t *testing.T) {
	s := setups["root's certificate"]
	f := newFake(t, s.users)
	must(t, Close(t.Context(), s.rung(f), Closing{ClusterID: rungID, Key: "former", Users: s.users}, true))
	must(t, Close(t.Context(), s.rung(f), closingOf(s.users), true))
	expectClosed(t, f, s.users)
}

func TestAFormerAdminLosesTheSecret(t *testing.T) {
	s := setups["an admin's certificate"]
	f := s.closed(t)
	known := Login{rescue, reveal(permissionsOf(f.store.View().Role(rescue).KeyPermission))[0]}
	if !f.admits(known) {
		t.Fatal("the rescue role does not hold the password")
	}
	must(t, Close(t.Context(), s.rung(f), closingOf(users(true, "root r root", "kube -")), true))
	if f.admits(known) {
		t.Error("the former secret still works")
	}
	_, err := s.abandon(t, f, false)
	wantErr(t, err, ErrNoWayIn)
}

// etcd logs each key that is granted as JSON, which has no way to write invalid UTF-8.
func TestTheSourceLogsNoSecret(t *testing.T) {
	s := setups["root's password"]
	f, logged := newFake(t, s.users), []permission(nil)
	f.before = func(request any) {
		if grant, is := request.(*pb.AuthRoleGrantPermissionRequest); is {
			line, err := zapcore.NewJSONEncoder(zapcore.EncoderConfig{}).EncodeEntry(zapcore.Entry{}, []zap.Field{zap.ByteString("key", grant.Perm.Key)})
			must(t, err)
			var entry struct{ Key string }
			must(t, json.Unmarshal(line.Bytes(), &entry))
			logged = append(logged, permission{Key: []byte(entry.Key)})
		}
	}
	must(t, Close(t.Context(), s.rung(f), closingOf(s.users), true))
	halves := 0
	for _, p := range logged {
		for _, prefix := range halfKeys {
			if rest, is := strings.CutPrefix(string(p.Key), prefix); is && strings.Trim(rest, "\ufffd") == "" {
				halves++
			}
		}
	}
	if _, err := parseRecord(logged); halves != 4 || err == nil {
		t.Errorf("%d of 4 halves are unreadable in the log, and its record gives the error %v", halves, err)
	}
}

// An admin changes a password just before each request of Close, for as long as it can.
func TestCloseLosesNoChangeOfAnother(t *testing.T) {
	s := setups["another admin's password"]
	want := newFake(t, s.users)
	change := []*command{setHash("alice", cheapHash("new")), revokeRole("bob", "app")}
	want.do(t, change...)
	for n := 1; ; n++ {
		f, made := newFake(t, s.users), false
		f.before = func(any) {
			if f.requests == n && (s.admitted(f) || asRoot.admitted(f)) {
				f.do(t, change...)
				made = true
			}
		}
		err := Close(t.Context(), s.rung(f), closingOf(s.users), true)
		if !made {
			must(t, err)
			return
		}
		wantErr(t, err, ErrChanged)
		wantErr(t, Close(t.Context(), s.rung(f), closingOf(s.users), true), ErrChanged)
		_, err = Open(t.Context(), s.rung(f), rungID, "", 0)
		must(t, err)
		f.expect(t, want.state(t))
	}
}

func TestAnotherMoveIsLeftAlone(t *testing.T) {
	s := setups["root's certificate"]
	f := s.closed(t)
	before := f.state(t)
	wantErr(t, Close(t.Context(), s.rung(f), Closing{ClusterID: 1, Key: "other", Users: s.users}, false), ErrOtherMove)
	if found, err := Open(t.Context(), s.rung(f), 1, "", 1000); found || err != nil {
		t.Errorf("Open = %v, %v", found, err)
	}
	f.expect(t, before)
}

func TestChangesOfOthersOutlastTheClosing(t *testing.T) {
	s := setups["root's password"]
	f := s.closed(t)
	f.do(t, userDelete("alice"), userDelete("ops"), roleDelete("other"),
		commandOf(&pb.AuthRoleRevokePermissionRequest{Role: "app", Key: []byte("a"), RangeEnd: []byte("c")}),
		grantPermission("app", permission{Type: authpb.Permission_READ, Key: []byte("a"), End: []byte("c")}),
		commandOf(&pb.AuthRoleRevokePermissionRequest{Role: "app", Key: []byte("x")}),
		roleAdd("new"), userAdd("carol", account{Hash: cheapHash("c")}), grantRole("carol", "new"))
	left := []string{"root r root", "kube - root", "bob - app", "odd ? app", "role root", "role app r:a r:a-c"}

	removed, err := Removed(t.Context(), s.rung(f))
	must(t, err)
	rung := newFake(t, s.users)
	rung.do(t, removed...)
	rung.expect(t, users(true, left...))

	if found, err := Open(t.Context(), s.rung(f), rungID, "", 3000); !found || err != nil || f.state(t).Revision < 3000 {
		t.Errorf("Open = %v, %v, at the auth revision %d", found, err, f.state(t).Revision)
	}
	f.expect(t, users(true, append(left, "carol c new", "role new")...))
}

func TestOpenLeavesAnOpenSourceAlone(t *testing.T) {
	state := users(true, "root r root", ProxyPrefix+"1 p")
	f := newFake(t, state)
	if found, err := Open(t.Context(), asRoot.rung(f), rungID, "", state.Revision); found || err != nil || f.changes > 0 {
		t.Errorf("Open = %v, %v, with %d changes", found, err, f.changes)
	}
}

func TestCloseRefusesARecordThatIsTooLarge(t *testing.T) {
	state, noise := users(false), make([]byte, maxRecordBytes)
	_, _ = rand.Read(noise)
	state.Roles = []*authpb.Role{{Name: []byte("large"), KeyPermission: []*authpb.Permission{{Key: noise}}}}
	f := newFake(t, state)
	wantErr(t, Close(t.Context(), link{fake: f}, closingOf(state), true), ErrTooLarge)
	f.expect(t, state)
}
