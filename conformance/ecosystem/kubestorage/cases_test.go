package kubestorage

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	kube "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
)

type (
	gates    map[featuregate.Feature]bool
	testFunc func(context.Context, *testing.T, *fixture)
)

// testCase is one of Kubernetes' tests, and how to set it up.
type testCase struct {
	name  string
	gates gates
	flags []string
	run   testFunc
}

var (
	unsafeDeletion = gates{features.AllowUnsafeMalformedObjectDeletion: true}
	// noCompactionWatch is for tests that count reads: a second after it starts,
	// the store reads the compaction marker.
	noCompactionWatch = gates{features.ListFromCacheSnapshot: false}
	frequentProgress  = []string{"--watch-progress-notify-interval=1s"}
)

func plain(run func(context.Context, *testing.T, storage.Interface)) testFunc {
	return func(ctx context.Context, t *testing.T, f *fixture) { run(ctx, t, f) }
}

func withPrefixer(run func(context.Context, *testing.T, kube.InterfaceWithPrefixTransformer)) testFunc {
	return func(ctx context.Context, t *testing.T, f *fixture) { run(ctx, t, f) }
}

var cases = []testCase{
	{name: "Create", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestCreate(ctx, t, f, f.validateKey)
	}},
	{name: "CreateWithTTL", run: plain(kube.RunTestCreateWithTTL)},
	{name: "CreateWithKeyExist", run: plain(kube.RunTestCreateWithKeyExist)},
	{name: "Get", run: plain(kube.RunTestGet)},
	{name: "UnconditionalDelete", run: plain(kube.RunTestUnconditionalDelete)},
	{name: "ConditionalDelete", run: plain(kube.RunTestConditionalDelete)},
	{name: "DeleteWithSuggestion", run: plain(kube.RunTestDeleteWithSuggestion)},
	{name: "DeleteWithSuggestionAndConflict", run: plain(kube.RunTestDeleteWithSuggestionAndConflict)},
	{name: "DeleteWithSuggestionOfDeletedObject", run: plain(kube.RunTestDeleteWithSuggestionOfDeletedObject)},
	{name: "ValidateDeletionWithSuggestion", run: plain(kube.RunTestValidateDeletionWithSuggestion)},
	{name: "ValidateDeletionWithOnlySuggestionValid", run: plain(kube.RunTestValidateDeletionWithOnlySuggestionValid)},
	{name: "DeleteWithConflict", run: plain(kube.RunTestDeleteWithConflict)},
	{name: "PreconditionalDeleteWithSuggestion", run: plain(kube.RunTestPreconditionalDeleteWithSuggestion)},
	{name: "PreconditionalDeleteWithOnlySuggestionPass", run: plain(kube.RunTestPreconditionalDeleteWithOnlySuggestionPass)},
	{name: "ListPaging", run: plain(kube.RunTestListPaging)},
	{name: "GetListRecursivePrefix", run: plain(kube.RunTestGetListRecursivePrefix)},
	{name: "KeySchema", run: plain(kube.RunTestKeySchema)},
	{name: "GuaranteedUpdateWithTTL", run: plain(kube.RunTestGuaranteedUpdateWithTTL)},
	{name: "GuaranteedUpdateWithConflict", run: plain(kube.RunTestGuaranteedUpdateWithConflict)},
	{name: "GuaranteedUpdateWithSuggestionAndConflict", run: plain(kube.RunTestGuaranteedUpdateWithSuggestionAndConflict)},
	{name: "NamespaceScopedList", run: plain(kube.RunTestNamespaceScopedList)},
	{name: "GuaranteedUpdateChecksStoredData", run: withPrefixer(kube.RunTestGuaranteedUpdateChecksStoredData)},
	{name: "TransformationFailure", run: withPrefixer(kube.RunTestTransformationFailure)},
	{name: "ListResourceVersionMatch", run: withPrefixer(kube.RunTestListResourceVersionMatch)},
	{name: "GuaranteedUpdate", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestGuaranteedUpdate(ctx, t, f, f.validateKey)
	}},
	{name: "DeleteWithConflictAndMissingExpectedTransformOrDecodeError", gates: unsafeDeletion, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError(ctx, t, f, f.codec.setBroken)
	}},
	{name: "DeleteExpectedTransformError", gates: unsafeDeletion, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, f, f.transformer.setBroken)
	}},
	{name: "DeleteExpectedDecodeError", gates: unsafeDeletion, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, f, f.codec.setBroken)
	}},
	{name: "DeleteWithSuggestionAndMissingExpectedTransformOrDecodeError", gates: unsafeDeletion, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError(ctx, t, f)
	}},
	{name: "GetListNonRecursive", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestGetListNonRecursive(ctx, t, f.increaseRevision, f)
	}},
	{name: "GetListWithErrorAggregation", gates: unsafeDeletion, run: func(ctx context.Context, t *testing.T, f *fixture) {
		f.Interface = etcd3.NewStoreWithUnsafeCorruptObjectDeletion(f.Interface, pods)
		kube.RunTestGetListWithErrorAggregation(ctx, t, f, corruptObjectError())
	}},
	{name: "GetListWithoutErrorAggregation", gates: gates{features.AllowUnsafeMalformedObjectDeletion: false}, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestGetListWithoutErrorAggregation(ctx, t, f, corruptObjectError())
	}},
	{name: "CompactRevision", gates: gates{features.ListFromCacheSnapshot: true}, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestCompactRevision(ctx, t, f, f.increaseRevision, f.compact)
	}},
	{name: "ListContinuation", gates: noCompactionWatch, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestListContinuation(ctx, t, f, f.validateCalls)
	}},
	{name: "ListPaginationRareObject", gates: noCompactionWatch, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestListPaginationRareObject(ctx, t, f, f.validateCalls)
	}},
	{name: "ListContinuationWithFilter", gates: noCompactionWatch, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestListContinuationWithFilter(ctx, t, f, f.validateCalls)
	}},
	{name: "ListInconsistentContinuation", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestListInconsistentContinuation(ctx, t, f, f.compact)
	}},
	{name: "Stats", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestStats(ctx, t, f, f.codec, f.transformer, false)
	}},
	{name: "StatsWithSizes", run: func(ctx context.Context, t *testing.T, f *fixture) {
		require.NoError(t, f.EnableResourceSizeEstimation(f.keys))
		kube.RunTestStats(ctx, t, f, f.codec, f.transformer, true)
	}},

	{name: "Watch", run: plain(kube.RunTestWatch)},
	{name: "ClusterScopedWatch", run: plain(kube.RunTestClusterScopedWatch)},
	{name: "NamespaceScopedWatch", run: plain(kube.RunTestNamespaceScopedWatch)},
	{name: "DeleteTriggerWatch", run: plain(kube.RunTestDeleteTriggerWatch)},
	{name: "WatchFromNonZero", run: plain(kube.RunTestWatchFromNonZero)},
	{name: "DelayedWatchDelivery", run: plain(kube.RunTestDelayedWatchDelivery)},
	{name: "WatchContextCancel", run: plain(kube.RunTestWatchContextCancel)},
	{name: "WatcherTimeout", run: plain(kube.RunTestWatcherTimeout)},
	{name: "WatchDeleteEventObjectHaveLatestRV", run: plain(kube.RunTestWatchDeleteEventObjectHaveLatestRV)},
	{name: "WatchInitializationSignal", run: plain(kube.RunTestWatchInitializationSignal)},
	{name: "SendInitialEventsBackwardCompatibility", run: plain(kube.RunSendInitialEventsBackwardCompatibility)},
	{name: "WatchError", run: withPrefixer(kube.RunTestWatchError)},
	{name: "WatchErrorIsBlockingFurtherEvents", run: withPrefixer(kube.RunWatchErrorIsBlockingFurtherEvents)},
	{name: "WatchFromZero", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestWatchFromZero(ctx, t, f, f.compact)
	}},
	{name: "WatchWithUnsafeDelete", gates: unsafeDeletion, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestWatchWithUnsafeDelete(ctx, t, f, corruptObjectError())
	}},
	{name: "ProgressNotify", flags: frequentProgress, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunOptionalTestProgressNotify(ctx, t, f, f.increaseRevision)
	}},
	{name: "WatchDispatchBookmarkEvents", flags: frequentProgress, run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestWatchDispatchBookmarkEvents(ctx, t, f, false)
	}},
}

// listingCases run twice: with RangeStream, and with paging.
var listingCases = []testCase{
	{name: "List", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestList(ctx, t, f, f.compact, false, f.lists)
		streaming := feature.DefaultFeatureGate.Enabled(features.EtcdRangeStream)
		require.Equal(t, streaming, f.reads.GetStreamReadsAndReset() > 0, "whether lists were streamed")
	}},
	{name: "ConsistentList", run: func(ctx context.Context, t *testing.T, f *fixture) {
		kube.RunTestConsistentList(ctx, t, f, f.increaseRevision, false, true, false)
	}},
	{name: "WatchSemantics", run: plain(kube.RunWatchSemantics)},
	{name: "WatchSemanticsWithConcurrentDecode", gates: gates{features.ConcurrentWatchObjectDecode: true}, run: plain(kube.RunWatchSemantics)},
	{name: "WatchSemanticInitialEventsExtended", run: plain(kube.RunWatchSemanticInitialEventsExtended)},
	{name: "WatchListMatchSingle", run: plain(kube.RunWatchListMatchSingle)},
}
