package datadir

// forcedName is an empty file that says that the last start had
// --force-new-cluster. It is not a key of the stamp, which an earlier release's
// offline commands would drop.
const forcedName = "forced"

// SetClusterID moves the directory to another cluster.
func (d *Dir) SetClusterID(id uint64) error {
	return d.update(func(r *record) error {
		r.ClusterID = id
		return nil
	})
}

// HasRun reports whether a server has ever started on the directory.
func (d *Dir) HasRun() bool { return d.current().Boots > 0 }

// Forced reports whether the last start had --force-new-cluster, and returns the
// path of the file that says so.
func (d *Dir) Forced() (path string, forced bool) { return d.entry(forcedName), d.hasNote(forcedName) }

// SetForced records whether this start has --force-new-cluster.
func (d *Dir) SetForced(forced bool) error { return d.setNote(forcedName, forced) }
