package closing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

func randomUsers(random *rand.Rand) auth.State {
	some := func(words ...string) (text string) {
		for _, word := range words {
			if random.IntN(2) == 0 {
				text += " " + word
			}
		}
		return text
	}
	one := func(words ...string) string { return words[random.IntN(len(words))] }
	lines, roles := []string{"root " + one("p", "q") + " root"}, []string{auth.Root}
	for _, role := range []string{"x", "y"} {
		if random.IntN(4) > 0 {
			roles = append(roles, role)
			lines = append(lines, "role "+role+some(one("r", "w", "rw")+":a", one("r", "w", "rw")+":a-c", one("r", "rw")+":b"))
		}
	}
	for _, user := range []string{"alice", "bob"} {
		if random.IntN(4) > 0 {
			lines = append(lines, user+" "+one("p", "q", "-")+some(roles...))
		}
	}
	return users(random.IntN(2) == 0, lines...)
}

func TestChangesTurnOneStateIntoAnother(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		from, to := randomUsers(random), randomUsers(random)
		f := newFake(t, from)
		for _, cmd := range Changes(from, to) {
			must(t, Send(t.Context(), link{f, auth.Root}, cmd))
		}
		f.expect(t, to)
		listed, err := List(t.Context(), link{f, auth.Root})
		must(t, err)
		if more := Changes(to, listed); len(more) > 0 {
			t.Fatalf("the list differs from\n%s\nby %v", describe(to), more)
		}
	}
}

func TestChangesAreFew(t *testing.T) {
	for _, c := range []struct {
		from, to []string
		want     int
	}{
		{[]string{"alice a x", "role x r:a"}, []string{"alice a"}, 1},
		{[]string{"role x r:a"}, []string{"role x rw:a"}, 1},
		{[]string{"role x r:a r:a-c"}, []string{"role x r:a w:a-c"}, 2},
		{[]string{"role x r:a r:a-c w:a-c"}, []string{"role x r:a rw:a-c"}, 0},
		{[]string{"alice a", "role root r:a"}, []string{"alice ?", "role root"}, 0},
	} {
		if cmds := Changes(users(false, c.from...), users(false, c.to...)); len(cmds) != c.want {
			t.Errorf("from %q to %q: %v, want %d commands", c.from, c.to, cmds, c.want)
		}
	}
}

func TestSendAddsAUserWithItsHashOrNotAtAll(t *testing.T) {
	f := newFake(t, users(false))
	f.before = func(request any) {
		if matches(f.store.View().User("alice").GetPasswordHash(), "") {
			t.Error("the user has an empty password")
		}
	}
	add := userAdd("alice", account{Hash: cheapHash("a")})
	must(t, Send(t.Context(), link{fake: f}, add))
	wantErr(t, Send(t.Context(), link{fake: f}, add), rpctypes.ErrGRPCUserAlreadyExist)

	add = userAdd("bob", account{})
	add.GetUserAdd().HashedPassword = "not base64"
	wantErr(t, Send(t.Context(), link{fake: f}, add), auth.ErrNoPassword)
	f.expect(t, users(false, "alice a"))
}

func TestListReadsOneRevision(t *testing.T) {
	f := setups["root's password"].closed(t)
	f.before = func(request any) {
		if _, is := request.(*pb.AuthUserGetRequest); is && f.store.View().User("alice") != nil {
			f.do(t, userDelete("alice"))
		}
	}
	listed, err := List(t.Context(), link{f, auth.Root})
	must(t, err)
	var have []string
	for _, u := range listed.Users {
		have = append(have, fmt.Sprintf("%s%v", u.Name, u.Roles))
	}
	for _, r := range listed.Roles {
		have = append(have, string(r.Name))
	}
	if want := []string{"bob[]", "kube[]", "odd[]", "ops[]", "root[root]", "app", "other", "root"}; !slices.Equal(have, want) || listed.Revision != f.state(t).Revision {
		t.Errorf("listed %v at %d, want %v at %d", have, listed.Revision, want, f.state(t).Revision)
	}

	f.before = func(any) { f.do(t, setHash("odd", nil)) }
	_, err = List(t.Context(), link{f, auth.Root})
	wantErr(t, err, errBusy)
}
