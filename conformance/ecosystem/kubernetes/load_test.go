//go:build linux

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/rungkv/rung/conformance/ecosystem/internal/kubenodes"
)

const (
	// createInterval is between two creates, over all API servers.
	createInterval = 50 * time.Millisecond
	// createsPerStep must succeed in a row through each API server after each step.
	createsPerStep = 20
	loadNamespace  = "load"
)

// objects maps the names of ConfigMaps to their resource versions.
type objects map[string]int64

func (o objects) add(item *corev1.ConfigMap) (err error) {
	o[item.Name], err = strconv.ParseInt(item.ResourceVersion, 10, 64)
	return err
}

// within fails unless all of the objects are among others, at the same version.
func (o objects) within(others objects) error {
	var lacking []string
	for name, version := range o {
		if others[name] != version {
			lacking = append(lacking, fmt.Sprintf("%s at %d (found %d)", name, version, others[name]))
		}
	}
	if len(lacking) > 0 {
		slices.Sort(lacking)
		return fmt.Errorf("lacks %d of %d objects, such as %s", len(lacking), len(o), lacking[0])
	}
	return nil
}

// load creates ConfigMaps through some API servers, and watches them all through each.
// No request may fail and no watch may end, except while the load is [load.disturbed].
type load struct {
	stop func()

	mu           sync.Mutex
	servers      []*server
	acknowledged objects
	tolerant     bool
	tolerated    int
	slowest      time.Duration // of the creates since the last check
	fault        error
}

// server is the load on one API server.
type server struct {
	name   string
	client coreclient.ConfigMapInterface
	// These belong to load.mu.
	streak  int // of creates that have succeeded
	watched objects
}

func startLoad(t *testing.T, nodes []*kubenodes.Node) *load {
	_, err := nodes[0].Client(t).Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: loadNamespace}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		require.NoError(t, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	l := &load{acknowledged: objects{}, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(l.stop)
	for _, n := range nodes {
		s := &server{name: n.Name, client: n.Client(t).ConfigMaps(loadNamespace), watched: objects{}}
		l.servers = append(l.servers, s)
		running.Go(func() { l.create(ctx, s, createInterval*time.Duration(len(nodes))) })
		running.Go(func() { l.watch(ctx, s) })
	}
	return l
}

func (l *load) create(ctx context.Context, s *server, interval time.Duration) {
	for ; ctx.Err() == nil; time.Sleep(interval) {
		start := time.Now()
		item := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d", s.name, start.UnixNano())}}
		item, err := s.client.Create(ctx, item, metav1.CreateOptions{})
		if err != nil {
			l.interrupted(ctx, s, fmt.Errorf("a create has failed: %w", err))
			continue
		}
		l.mu.Lock()
		l.fail(l.acknowledged.add(item))
		s.streak++
		l.slowest = max(l.slowest, time.Since(start))
		l.mu.Unlock()
	}
}

// watch does as a controller does: it resumes where it was, and lists only if that is refused.
func (l *load) watch(ctx context.Context, s *server) {
	for version := int64(0); ctx.Err() == nil; time.Sleep(time.Second) {
		var err error
		if version == 0 {
			version, err = l.relist(ctx, s)
		}
		if err == nil {
			version, err = l.follow(ctx, s, version)
		}
		if apierrors.IsResourceExpired(err) {
			version = 0
		}
		l.interrupted(ctx, s, fmt.Errorf("the watch has ended: %w", err))
	}
}

func (l *load) relist(ctx context.Context, s *server) (version int64, err error) {
	listed, version, err := list(ctx, s.client)
	if err != nil {
		return 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := s.watched.within(listed); err != nil {
		l.fail(fmt.Errorf("of what was watched through %s, a later list %w", s.name, err))
	}
	s.watched = listed
	return version, nil
}

// follow notes the events after a version, and returns the last version and why they ended.
func (l *load) follow(ctx context.Context, s *server, version int64) (int64, error) {
	events, err := s.client.Watch(ctx, metav1.ListOptions{ResourceVersion: strconv.FormatInt(version, 10), TimeoutSeconds: new(int64(24 * 60 * 60))})
	if err != nil {
		return version, err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		item, ok := event.Object.(*corev1.ConfigMap)
		if !ok {
			return version, apierrors.FromObject(event.Object)
		}
		l.mu.Lock()
		_, repeated := s.watched[item.Name]
		l.fail(s.watched.add(item))
		if event.Type != watch.Added || repeated || s.watched[item.Name] <= version {
			l.fail(fmt.Errorf("after version %d, %s reports %s as %s at %s", version, s.name, item.Name, event.Type, item.ResourceVersion))
		}
		version = s.watched[item.Name]
		l.mu.Unlock()
	}
	return version, errors.New("the API server has closed it")
}

func list(ctx context.Context, client coreclient.ConfigMapInterface) (listed objects, version int64, err error) {
	all, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, 0, err
	}
	listed = objects{}
	for _, item := range all.Items {
		if err := listed.add(&item); err != nil {
			return nil, 0, err
		}
	}
	version, err = strconv.ParseInt(all.ResourceVersion, 10, 64)
	return listed, version, err
}

// interrupted notes what only a disturbance excuses.
func (l *load) interrupted(ctx context.Context, s *server, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.streak = 0
	if l.tolerant {
		l.tolerated++
	} else if ctx.Err() == nil {
		l.fail(fmt.Errorf("at %s, through %s, %w", time.Now().Format(time.StampMilli), s.name, err))
	}
}

// fail keeps the first fault. The caller holds mu.
func (l *load) fail(err error) {
	if l.fault == nil {
		l.fault = err
	}
}

// disturbed runs a step that stops a store or an API server, and waits for the load to recover.
func (l *load) disturbed(t *testing.T, step func()) {
	t.Helper()
	tolerate := func(tolerant bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.tolerant = tolerant
	}
	tolerate(true)
	step()
	l.settle(t)
	tolerate(false)
}

// settle waits until every API server has taken more creates, and has reported all to its
// watch. It returns the objects that were acknowledged by then.
func (l *load) settle(t *testing.T) (acknowledged objects) {
	t.Helper()
	l.mu.Lock()
	for _, s := range l.servers {
		s.streak = 0
	}
	l.mu.Unlock()
	kubenodes.Await(t, "the load to go on", func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		require.NoError(t, l.fault)
		for _, s := range l.servers {
			if s.streak < createsPerStep {
				acknowledged = nil
				return fmt.Errorf("%s has taken %d creates in a row", s.name, s.streak)
			}
		}
		if acknowledged == nil {
			acknowledged = maps.Clone(l.acknowledged)
		}
		for _, s := range l.servers {
			if err := acknowledged.within(s.watched); err != nil {
				return fmt.Errorf("the watch through %s %w", s.name, err)
			}
		}
		return nil
	})
	return acknowledged
}

// check requires that every watch and every list has all that was acknowledged, which it returns.
func (l *load) check(t *testing.T, after string) objects {
	t.Helper()
	acknowledged := l.settle(t)
	for _, s := range l.servers {
		listed, _, err := list(t.Context(), s.client)
		require.NoError(t, err, "after %s", after)
		require.NoError(t, acknowledged.within(listed), "the list through %s after %s", s.name, after)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	t.Logf("%s after %s: %d objects, %d interruptions, slowest create %s",
		time.Now().Format(time.TimeOnly), after, len(acknowledged), l.tolerated, l.slowest.Round(time.Millisecond))
	l.tolerated, l.slowest = 0, 0
	return acknowledged
}
