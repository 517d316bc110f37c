package authservice

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

var errBadToken = rpctypes.ErrGRPCInvalidAuthToken

func TestTokenIsValidEverywhereWithoutAWrite(t *testing.T) {
	c := newCluster(t, "simple")
	m, lagging := c.join(), c.join()
	m.populate()
	m.login("root")
	entries := c.length()
	token := m.token("alice")

	lagging.barrierErr = rpctypes.ErrGRPCNoLeader
	lagging.wantCaller(incoming("token", token), "", rpctypes.ErrGRPCNoLeader)
	lagging.barrierErr = nil
	lagging.wantCaller(incoming("token", token), "alice", nil)

	m.restart()
	m.barriers = 0
	m.wantCaller(incoming("authorization", token), "alice", nil)
	m.wantCaller(incoming("authorization", "Bearer "+token), "alice", nil)
	m.wantCaller(incoming("token", "junk"), "", errBadToken)
	m.wantCaller(t.Context(), "", nil)
	if c.length() != entries || m.barriers != 0 {
		t.Errorf("%d writes and %d barriers, want none", c.length()-entries, m.barriers)
	}

	for i := range len(token) - 1 { // The last character has unused bits.
		altered := []byte(token)
		altered[i] ^= 1
		m.wantCaller(incoming("token", string(altered)), "", errBadToken)
	}
}

func TestTokenLivesWhileInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "simple")
		members := []*member{c.join(), c.join(), c.join()}
		members[0].populate()
		busy, idle := members[0].login("alice"), members[0].login("alice")
		for i := range 12 {
			time.Sleep(tokenTTL)
			m := members[i%len(members)]
			m.wantCaller(busy, "alice", nil)
			synctest.Wait()
			m.restart()
		}

		entries := c.length()
		for range 600 {
			time.Sleep(tokenTTL / 600)
			members[0].wantCaller(busy, "alice", nil)
		}
		if writes := c.length() - entries; writes > 7 {
			t.Errorf("%d writes in one TTL", writes)
		}
		members[0].wantCaller(idle, "", errBadToken)

		time.Sleep(tokenTTL + tokenTTL/4)
		for _, m := range members {
			m.restart()
			m.wantCaller(busy, "", errBadToken)
		}

		next := members[0].login("alice")
		time.Sleep(tokenTTL + time.Second)
		members[0].wantCaller(next, "alice", nil)
		synctest.Wait()
		members[0].restart()
		if rows := len(members[0].store.Extensions()); rows != 1 {
			t.Errorf("%d extensions are stored, want only the live one", rows)
		}
	})
}

func TestWhatEndsAToken(t *testing.T) {
	for _, spec := range []string{"simple", "jwt,sign-method=HS256,priv-key=" + writeFile(t, []byte("secret"))} {
		c := newCluster(t, spec)
		m, lagging := c.join(), c.join()
		m.populate()
		root, alice := m.login("root"), m.login("alice")
		wantErr(t, errOf(lagging.guard.CheckWatch(alice, []byte("k"), nil)), rpctypes.ErrGRPCPermissionDenied)
		wantErr(t, lagging.guard.RequireRoot(alice), rpctypes.ErrGRPCPermissionDenied)
		wantErr(t, errOf(lagging.guard.RequireUser(t.Context())), rpctypes.ErrGRPCUserEmpty)

		grant := &pb.AuthRoleGrantPermissionRequest{Name: "app", Perm: permission(authpb.Permission_READ, "\x00", "\x00")}
		must(t, errOf(m.RoleGrantPermission(root, grant)))
		must(t, errOf(lagging.guard.CheckWatch(alice, nil, []byte{0})))

		must(t, errOf(m.UserDelete(root, &pb.AuthUserDeleteRequest{Name: "alice"})))
		m.wantCaller(alice, "", errBadToken)
		must(t, errOf(m.UserAdd(root, &pb.AuthUserAddRequest{Name: "alice", Password: "pw"})))
		m.wantCaller(alice, "", errBadToken)

		// The lagging member still takes the old token, but its write does not apply.
		must(t, errOf(m.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "root", Password: "pw"})))
		wantErr(t, errOf(lagging.AuthDisable(root, &pb.AuthDisableRequest{})), errBadToken)

		root = m.login("root")
		must(t, errOf(m.AuthDisable(root, &pb.AuthDisableRequest{})))
		m.barriers = 0
		m.wantCaller(root, "", nil)
		m.wantCaller(incoming("token", "junk"), "", nil)
		if m.barriers != 0 {
			t.Error("a leftover token cost a barrier")
		}
		if spec == "simple" {
			must(t, errOf(m.AuthEnable(root, &pb.AuthEnableRequest{})))
			m.login("root")
			m.wantCaller(root, "", errBadToken)
		}
	}
}

func TestCertificateNamesTheCaller(t *testing.T) {
	m := newCluster(t, "simple").join()
	m.populate()
	chain := []*x509.Certificate{{Subject: pkix.Name{CommonName: "root"}}}
	over := func(ctx context.Context, state tls.ConnectionState) context.Context {
		return peer.NewContext(ctx, &peer.Peer{AuthInfo: credentials.TLSInfo{State: state}})
	}
	verified := tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{chain}}

	m.wantCaller(over(incoming(), verified), "root", nil)
	m.wantCaller(over(m.login("alice"), verified), "alice", nil)
	m.wantCaller(over(incoming("token", "junk"), verified), "", errBadToken)
	m.wantCaller(over(incoming(gatewayMark, "*/*"), verified), "", nil)
	m.wantCaller(over(incoming(), tls.ConnectionState{PeerCertificates: chain}), "", nil)
	m.wantCaller(peer.NewContext(incoming(), &peer.Peer{}), "", nil)
	m.guard.cfg.ClientCertAuth = false
	m.wantCaller(over(incoming(), verified), "", nil)
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

// keyOptions writes a key pair, and returns the two options that name it.
func keyOptions(t *testing.T, key crypto.Signer) (private, public string) {
	privateDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	publicDER, err := x509.MarshalPKIXPublicKey(key.Public())
	must(t, err)
	return ",priv-key=" + writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER})),
		",pub-key=" + writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: publicDER}))
}

func ecKey(t *testing.T) crypto.Signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	return key
}

func TestJWT(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	edKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	var foreign context.Context
	for method, key := range map[string]crypto.Signer{"RS256": rsaKey, "PS512": rsaKey, "ES256": ecKey(t), "EdDSA": edKey} {
		private, public := keyOptions(t, key)
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, "jwt,ttl=10s,sign-method="+method+private+public)
			signer := c.join()
			signer.populate()
			c.spec = "jwt,sign-method=" + method + public
			verifier := c.join()

			alice := signer.login("alice")
			wantErr(t, errOf(verifier.Authenticate(t.Context(), &pb.AuthenticateRequest{Name: "alice", Password: "pw"})), errVerifyOnly)
			if foreign != nil {
				verifier.wantCaller(foreign, "", errBadToken)
			}
			foreign = alice
			time.Sleep(9 * time.Second)
			verifier.wantCaller(alice, "alice", nil)
			time.Sleep(2 * time.Second)
			verifier.wantCaller(alice, "", errBadToken)
		})
	}
}

func TestBadTokenOptionsAreNamed(t *testing.T) {
	private, _ := keyOptions(t, ecKey(t))
	_, otherPublic := keyOptions(t, ecKey(t))
	for spec, want := range map[string]string{
		"magic":                            `"simple" or "jwt"`,
		"jwt":                              "sign-method must be",
		"jwt,sign-method=none":             "sign-method must be",
		"jwt,sign-method=HS256":            "shared secret",
		"jwt,sign-method=ES256":            "give priv-key",
		"jwt,ttl":                          "name=value",
		"jwt,ttl=1s,ttl=2s":                "once",
		"jwt,ttl=-1s":                      "positive",
		"jwt,tll=1s":                       `"tll"`,
		"jwt,pub-key=" + t.TempDir() + "x": "no such file",
		"jwt,sign-method=RS256" + private:  "not a key for RS256",
		"jwt,sign-method=ES512" + private:  "cannot sign with ES512",
		"jwt,sign-method=ES256" + private + otherPublic: "does not belong",
	} {
		if _, err := ParseTokens(spec, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}

func TestALaggingMemberConfirmsTheRootRole(t *testing.T) {
	c := newCluster(t, "simple")
	m, lagging := c.join(), c.join()
	m.populate()
	root, alice := m.login("root"), m.login("alice")
	must(t, errOf(m.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "alice", Role: "root"})))
	must(t, lagging.guard.ConfirmRoot(alice))

	must(t, errOf(m.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: "alice", Role: "root"})))
	lagging.barrierErr = rpctypes.ErrGRPCTimeout
	wantErr(t, lagging.guard.ConfirmRoot(alice), rpctypes.ErrGRPCTimeout)
	lagging.barrierErr = nil
	wantErr(t, lagging.guard.ConfirmRoot(alice), rpctypes.ErrGRPCPermissionDenied)
}
