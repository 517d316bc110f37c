package kubeapiserver

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

const (
	namespaces = "/api/v1/namespaces"
	shop       = namespaces + "/shop"
	// fromCache has the watch cache answer, without a look at the store.
	fromCache = "?resourceVersion=0"
)

func named(name string) *object { return &object{Metadata: metadata{Name: name}} }

// TestUndoOfADeletedNamespace brings back a namespace whose history has been compacted.
func TestUndoOfADeletedNamespace(t *testing.T) {
	program := findProgram(t)
	rig.EachRung(t, func(t *testing.T, subject rig.Subject) {
		ctx, dir := rig.Context(t), t.TempDir()
		keyFile := filepath.Join(dir, "backup.key")
		exit, err := cluster.Command{Path: string(subject.Binary(t, rig.Newest)), Args: []string{"backup", "keygen", keyFile}, Log: filepath.Join(dir, "keygen.log")}.Run(ctx)
		require.NoError(t, err)
		require.Zero(t, exit.Code, exit.Output)
		c := rig.Start(t, cluster.Config{Members: subject.Members(t, 3, rig.Newest), TLS: true, Flags: []string{
			"--watch-progress-notify-interval=5s", "--backup-to=file://" + filepath.Join(dir, "backup"), "--backup-key-file=" + keyFile,
		}})
		server := startAPIServer(ctx, t, program, c)
		call := func(method, path string, in *object) (out object) {
			t.Helper()
			require.NoError(t, server.call(ctx, method, path, in, &out))
			return out
		}

		call(http.MethodPost, namespaces, named("shop"))
		call(http.MethodPost, shop+"/configmaps", named("settings"))
		call(http.MethodPost, shop+"/services", &object{Metadata: metadata{Name: "web"}, Spec: map[string]any{"ports": []any{map[string]any{"port": 80}}}})
		call(http.MethodPost, configMaps, named("shop"))
		secret := call(http.MethodPost, shop+"/secrets", &object{Metadata: metadata{Name: "late"}, Data: map[string]string{"password": "bGF0ZQ=="}})
		time.Sleep(time.Second)
		before := time.Now()

		// No controller runs, so these are the steps of the one for namespaces.
		terminating := call(http.MethodDelete, shop, nil)
		for _, path := range []string{"/configmaps/settings", "/services/web", "/secrets/late"} {
			call(http.MethodDelete, shop+path, nil)
		}
		call(http.MethodPut, shop+"/finalize", &object{Metadata: terminating.Metadata})
		require.ErrorContains(t, server.call(ctx, http.MethodGet, shop, nil, nil), "404")
		other := call(http.MethodPut, configMaps+"/shop", &object{Metadata: metadata{Name: "shop"}, Data: map[string]string{"changed": "since"}})

		client, err := c.Client(ctx)
		require.NoError(t, err)
		now, err := client.Get(ctx, "/")
		require.NoError(t, err)
		_, err = client.Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical())
		require.NoError(t, err)
		watch, err := server.open(ctx, http.MethodGet, shop+"/secrets?watch=true&resourceVersion="+call(http.MethodGet, shop+"/secrets", nil).Metadata.ResourceVersion, nil)
		require.NoError(t, err)
		defer func() { _ = watch.Close() }()

		undo := rig.Rungctl(t, append(c.ClientFlags(), "undo", "--kubernetes-namespace=shop", "--to-time="+before.Format(time.RFC3339Nano))...)
		undo.Env = []string{"XDG_STATE_HOME=" + dir}
		exit, err = c.RunTool(ctx, undo)
		require.NoError(t, err)
		require.Zero(t, exit.Code, exit.Output)
		require.Contains(t, exit.Output, "from the backup")
		t.Log(exit.Output)

		var event struct {
			Type   string
			Object object
		}
		require.NoError(t, json.NewDecoder(watch).Decode(&event))
		require.Equal(t, "ADDED", event.Type)
		require.Equal(t, secret.Data, event.Object.Data)
		require.NoError(t, c.Await(ctx, "the watch cache to have the namespace", func(ctx context.Context) (err error) {
			for _, path := range []string{"", "/configmaps/settings", "/services/web", "/secrets/late"} {
				err = errors.Join(err, server.call(ctx, http.MethodGet, shop+path+fromCache, nil, nil))
			}
			return err
		}))
		require.Equal(t, other, call(http.MethodGet, configMaps+"/shop", nil))
		// A namespace that is missing or terminating would refuse this.
		call(http.MethodPost, shop+"/configmaps", named("new"))
		require.NotContains(t, exit.Output, "leave (")
	})
}
