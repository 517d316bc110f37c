package kubeapiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

const (
	createInterval = 10 * time.Millisecond
	// objectsPerStep must be created and watched after each step of a roll.
	objectsPerStep = 25
)

func TestUpgradeAndDowngrade(t *testing.T) {
	program := findProgram(t)
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		c := rig.Start(t, cluster.Config{
			Members: subject.Members(t, 3, subject.Origin()),
			TLS:     true,
			Flags:   []string{"--watch-progress-notify-interval=5s"},
		})
		ctx := rig.Context(t)
		server := startAPIServer(ctx, t, program, c)
		w := startWorkload(ctx, t, server)

		subject.UpAndDown(t, c, func(after string) { w.check(ctx, t, c, server, after) })

		created, _, err := w.progress()
		require.NoError(t, err)
		t.Logf("%d objects created, none failed", len(created))
	})
}

func findProgram(t *testing.T) string {
	return rig.Installed(t, "kube-apiserver", "KUBE_APISERVER", "micromamba create -p DIR -c conda-forge kubernetes-server")
}

// check waits for more objects, and requires that the watch and a list show them all.
func (w *workload) check(ctx context.Context, t *testing.T, c *cluster.Cluster, server *apiServer, after string) {
	t.Helper()
	created, _, _ := w.progress()
	goal := len(created) + objectsPerStep
	require.NoError(t, c.Await(ctx, "objects after "+after, func(context.Context) error {
		created, watched, err := w.progress()
		require.NoError(t, err, "after %s", after)
		if min(len(created), len(watched)) < goal {
			return fmt.Errorf("%d created and %d watched, of %d", len(created), len(watched), goal)
		}
		return nil
	}))

	created, watched, _ := w.progress()
	require.Equal(t, created[:goal], watched[:goal], "the watch after %s", after)
	listed, _, err := server.list(ctx)
	require.NoError(t, err, "after %s", after)
	want := slices.Concat(w.earlier, created)
	require.Equal(t, want, listed[:min(len(listed), len(want))], "the list after %s", after)
	require.NoError(t, server.ready(ctx), "after %s", after)
}

// workload creates ConfigMaps one after another, and watches them, until the
// test ends or either fails.
type workload struct {
	// earlier are the objects that were there at the start.
	earlier []metadata
	// creating runs until enough is set.
	creating sync.WaitGroup
	enough   atomic.Bool

	mu               sync.Mutex
	created, watched []metadata
	err              error
}

func startWorkload(ctx context.Context, t *testing.T, server *apiServer) *workload {
	earlier, version, err := server.list(ctx)
	require.NoError(t, err)
	w := &workload{earlier: earlier}
	var watching sync.WaitGroup
	w.creating.Go(func() { w.fail(w.create(ctx, server)) })
	watching.Go(func() { w.fail(w.watch(ctx, server, version)) })
	t.Cleanup(w.creating.Wait)
	t.Cleanup(watching.Wait)
	return w
}

// stopCreating waits for the last answer, so that no object appears afterwards.
func (w *workload) stopCreating() {
	w.enough.Store(true)
	w.creating.Wait()
}

func (w *workload) create(ctx context.Context, server *apiServer) error {
	for n := len(w.earlier); !w.enough.Load(); n++ {
		var stored object
		if err := server.call(ctx, http.MethodPost, configMaps, &object{Metadata: metadata{Name: fmt.Sprintf("map-%06d", n)}}, &stored); err != nil {
			return err
		}
		w.note(&w.created, stored.Metadata)
		time.Sleep(createInterval)
	}
	return nil
}

func (w *workload) watch(ctx context.Context, server *apiServer, from string) error {
	body, err := server.open(ctx, http.MethodGet, configMaps+"?watch=true&resourceVersion="+from, nil)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object object
		}
		if err := events.Decode(&event); err != nil {
			return fmt.Errorf("the watch has ended: %w", err)
		}
		if event.Type != "ADDED" {
			return fmt.Errorf("the watch reports %s: %+v", event.Type, event.Object)
		}
		w.note(&w.watched, event.Object.Metadata)
	}
}

func (w *workload) note(list *[]metadata, item metadata) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, item)
}

func (w *workload) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = err
	}
}

func (w *workload) progress() (created, watched []metadata, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.created), slices.Clone(w.watched), w.err
}
