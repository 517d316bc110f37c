// Package release is Rung's catalogue, and the part of it that the running
// binary serves.
//
// A shipped row never changes, and none is inserted below another. A format
// change between two etcd versions is a new last row with a patch number, such
// as 3.7.100. It is open to further changes until it ships.
package release

import "github.com/rungkv/rung/modules/core/version"

// These features follow the cluster version.
const (
	LeaseCheckpoints version.Feature = "lease-checkpoints"
	AuthStatus       version.Feature = "auth-status"
	CompactionHashes version.Feature = "compaction-hashes"
	CompressedValues version.Feature = "compressed-values"
	RangeStream      version.Feature = "range-stream"
	Moves            version.Feature = "moves"
	RevisionGaps     version.Feature = "revision-gaps"
	MemberDirectory  version.Feature = "member-directory"
	LargeWrites      version.Feature = "large-writes"
	ClosedSource     version.Feature = "closed-source"
	RecentChanges    version.Feature = "recent-changes"
)

// These features touch nothing that is replicated, and follow the binary's
// release: see [Binary.Has].
const (
	GatewayV3Beta         version.Feature = "gateway-v3beta"
	LogOutputFlag         version.Feature = "log-output-flag"
	CapnslogLogger        version.Feature = "capnslog-logger"
	LogPackageLevelsFlag  version.Feature = "log-package-levels-flag"
	LocalLogRoute         version.Feature = "local-log-route"
	DebuggingDBSizeMetric version.Feature = "debugging-db-size-metric"
	InPlace               version.Feature = "in-place"
)

var binaryFeatures = []version.Feature{
	GatewayV3Beta, LogOutputFlag, CapnslogLogger, LogPackageLevelsFlag, LocalLogRoute, DebuggingDBSizeMetric,
}

// Kubernetes distrusts the progress notifications of patches below 3.4.31 and
// 3.5.13, which is why the first two rows report those.
var rows = []version.Release{
	{
		Version: version.MustParse("3.4.0"),
		Reports: version.MustParse("3.4.31"),
		Adds:    binaryFeatures,
	},
	{
		Version: version.MustParse("3.5.0"),
		Reports: version.MustParse("3.5.13"),
		Adds:    []version.Feature{LeaseCheckpoints, AuthStatus},
		Removes: binaryFeatures,
	},
	{
		Version: version.MustParse("3.6.0"),
		Reports: version.MustParse("3.6.0"),
		Adds:    []version.Feature{CompactionHashes},
	},
	{
		Version: version.MustParse("3.7.0"),
		Reports: version.MustParse("3.7.0"),
		Adds:    []version.Feature{CompressedValues, RangeStream},
	},
	{
		Version: version.MustParse("3.7.100"),
		Reports: version.MustParse("3.7.100"),
		Adds:    []version.Feature{Moves},
	},
	{
		Version: version.MustParse("3.7.200"),
		Reports: version.MustParse("3.7.200"),
		Adds:    []version.Feature{RevisionGaps, MemberDirectory, LargeWrites, GatewayV3Beta, ClosedSource, RecentChanges, InPlace},
		Open:    true,
	},
}
