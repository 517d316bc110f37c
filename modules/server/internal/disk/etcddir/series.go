package etcddir

import (
	"fmt"

	"github.com/rungkv/rung/modules/core/version"
)

// These are versions of etcd, and owe nothing to Rung's catalogue.
var (
	oldestSeries = version.MustParse("3.5.0")
	newestSeries = version.MustParse("3.7.0")
	// placeholder is the version of a cluster whose leader has yet to reach every member.
	placeholder = version.MustParse("3.0.0")
)

func later(a, b version.Version) version.Version {
	if a.Less(b) {
		return b
	}
	return a
}

// series returns the oldest etcd that can run on a database and on the cluster version that
// is pending in its WAL. A later one would upgrade the cluster, and bar the way back.
func series(db database, pending version.Version, restored bool) (_ version.Version, undecided bool, _ error) {
	cluster := later(db.cluster, pending)
	undecided = !placeholder.Less(cluster)
	// A downgrade lowers the cluster version first, and the storage version once the WAL is fit
	// for it. But etcd 3.5 ignores a storage version, and so keeps that of a restored backup.
	needed := later(cluster, db.storage)
	if cluster == oldestSeries && !db.downgraded {
		needed = cluster
	}
	switch {
	case newestSeries.Less(needed):
		return needed, undecided, fmt.Errorf("%w: it is of etcd %s, and this release knows etcd up to %[3]s. Nothing was changed. "+
			"Use a later release of Rung, or downgrade etcd to %[3]s", ErrSeries, needed.Series(), newestSeries.Series())
	case !restored && needed.Less(oldestSeries) && (!undecided || db.applied > 0 && !db.hasTerm):
		return needed, undecided, fmt.Errorf("%w: its cluster runs etcd 3.4 or earlier. Nothing was changed. Upgrade every member to etcd %s first; "+
			"or take a backup with `etcdctl snapshot save`, and run `rung snapshot restore`", ErrSeries, oldestSeries.Series())
	}
	return later(needed, oldestSeries), undecided, nil
}

// parseSeries drops the patch number.
func parseSeries(text []byte) (version.Version, error) {
	v, err := version.Parse(string(text))
	if err != nil || v.IsZero() {
		return v, fmt.Errorf("%w: it gives %.32q as a version", ErrDamaged, text)
	}
	return version.Parse(v.Series())
}
