package kubestorage

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/api/apitesting"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	storagetesting "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/utils/clock"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

const (
	storedPrefix   = "test!"
	resourcePrefix = "/pods/"
)

var (
	pods       = schema.GroupResource{Resource: "pods"}
	errPlanted = errors.New("synthetic error")
)

// fixture is Kubernetes' etcd3 store on a new server, with the hooks that the
// tests ask for.
type fixture struct {
	storage.Interface

	cluster     *cluster.Cluster
	client      *kubernetes.Client
	reads       *storagetesting.KVRecorder
	lists       *storagetesting.KubernetesRecorder
	codec       *breakableCodec
	prefixer    *storagetesting.PrefixTransformer
	transformer *swappableTransformer
}

func newFixture(t *testing.T, subject rig.Subject, flags []string) *fixture {
	f := &fixture{
		cluster:     rig.Start(t, cluster.Config{Members: subject.Members(t, 1, rig.Newest), Flags: flags}),
		codec:       &breakableCodec{Codec: podCodec(t)},
		prefixer:    storagetesting.NewPrefixTransformer([]byte(storedPrefix), false),
		transformer: new(swappableTransformer),
	}
	f.transformer.swap(f.prefixer)

	var err error
	f.client, err = kubernetes.New(f.cluster.ClientConfig())
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.client.Close() })
	f.lists = storagetesting.NewKubernetesRecorder(f.client.Kubernetes)
	f.reads = storagetesting.NewKVRecorder(f.client.KV, f.lists)
	f.client.KV, f.client.Kubernetes = f.reads, f.lists

	compactor := etcd3.NewCompactor(f.client.Client, 0, clock.RealClock{}, nil)
	t.Cleanup(compactor.Stop)
	leases := etcd3.NewDefaultLeaseManagerConfig()
	leases.ReuseDurationSeconds = 1
	versioner := storage.APIObjectVersioner{}
	store, err := etcd3.New(f.client, compactor, f.codec,
		func() runtime.Object { return new(example.Pod) }, func() runtime.Object { return new(example.PodList) },
		"", resourcePrefix, pods, f.transformer, leases, etcd3.NewDefaultDecoder(f.codec, versioner), versioner)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	f.Interface = store
	return f
}

func podCodec(t *testing.T) runtime.Codec {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	require.NoError(t, errors.Join(example.AddToScheme(scheme), examplev1.AddToScheme(scheme)))
	return apitesting.TestCodec(serializer.NewCodecFactory(scheme), examplev1.SchemeGroupVersion)
}

// UpdateTransformer changes the transformer until the result is called.
func (f *fixture) UpdateTransformer(modify storagetesting.TransformerModifier) func() {
	return f.transformer.swap(modify(*f.transformer.current.Load()))
}

// UpdatePrefixTransformer is UpdateTransformer, starting from a copy of the
// original.
func (f *fixture) UpdatePrefixTransformer(modify storagetesting.PrefixTransformerModifier) func() {
	return f.transformer.swap(modify(storagetesting.NewPrefixTransformer([]byte(storedPrefix), false)))
}

// validateKey checks that an object is stored without what is derived on reading.
func (f *fixture) validateKey(ctx context.Context, t *testing.T, key string) {
	stored, err := f.client.KV.Get(ctx, key)
	require.NoError(t, err)
	require.Len(t, stored.Kvs, 1)
	var pod example.Pod
	require.NoError(t, runtime.DecodeInto(f.codec, stored.Kvs[0].Value[len(storedPrefix):], &pod))
	require.Empty(t, pod.ResourceVersion)
	require.Empty(t, pod.GetSelfLink())
}

// validateCalls checks what a list cost. The store doubles its page, up to a
// limit, each time that a filter leaves it short.
func (f *fixture) validateCalls(t *testing.T, page, objects uint64) {
	const largestPage = 10000
	require.Equal(t, objects, f.prefixer.GetReadsAndReset(), "objects read")
	requests := uint64(1)
	for read := uint64(1); page != 0 && read < objects; read += page {
		page = min(2*page, largestPage)
		requests++
	}
	require.Equal(t, requests, f.reads.GetReadsAndReset()+f.reads.GetStreamReadsAndReset(), "requests")
}

// compact does what kube-apiserver does, and waits for the store to learn of it.
func (f *fixture) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	require.NoError(t, err)
	// The first try only learns the version of a marker that exists.
	var marker, compacted int64
	for compacted != revision {
		marker, _, compacted, err = etcd3.Compact(ctx, f.client.Client, marker, revision)
		require.NoError(t, err)
	}
	if !feature.DefaultFeatureGate.Enabled(features.ListFromCacheSnapshot) {
		return
	}
	require.NoError(t, f.cluster.Await(ctx, "the store to see the compaction", func(context.Context) error {
		if f.CompactRevision() != revision {
			return errors.New("it has not")
		}
		return nil
	}))
}

func (f *fixture) increaseRevision(ctx context.Context, t *testing.T) int64 {
	put, err := f.client.Put(ctx, "increaseRV", "ok")
	require.NoError(t, err)
	return put.Header.Revision
}

func (f *fixture) keys(ctx context.Context) (keys []string, err error) {
	listed, err := f.client.KV.Get(ctx, resourcePrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	for _, kv := range listed.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys, nil
}

// corruptObjectError returns an error of the store's private type for data that
// cannot be read.
func corruptObjectError() error {
	broken := new(swappableTransformer)
	broken.setBroken(true)
	_, _, err := etcd3.WithCorruptObjErrorHandlingTransformer(broken).TransformFromStorage(context.Background(), nil, nil)
	return err
}

// swappableTransformer stands in for the private field that Kubernetes' own
// tests assign to.
type swappableTransformer struct {
	current atomic.Pointer[value.Transformer]
	broken  atomic.Bool
}

func (s *swappableTransformer) swap(next value.Transformer) (undo func()) {
	former := s.current.Swap(&next)
	return func() { s.current.Store(former) }
}

func (s *swappableTransformer) setBroken(broken bool) { s.broken.Store(broken) }

func (s *swappableTransformer) TransformFromStorage(ctx context.Context, data []byte, of value.Context) ([]byte, bool, error) {
	if s.broken.Load() {
		return nil, false, errPlanted
	}
	return (*s.current.Load()).TransformFromStorage(ctx, data, of)
}

func (s *swappableTransformer) TransformToStorage(ctx context.Context, data []byte, of value.Context) ([]byte, error) {
	return (*s.current.Load()).TransformToStorage(ctx, data, of)
}

type breakableCodec struct {
	runtime.Codec
	broken atomic.Bool
}

func (c *breakableCodec) setBroken(broken bool) { c.broken.Store(broken) }

func (c *breakableCodec) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if c.broken.Load() {
		return nil, nil, errPlanted
	}
	return c.Codec.Decode(data, defaults, into)
}
