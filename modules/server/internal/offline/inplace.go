package offline

import (
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// etcdSummary is etcd's side of a directory.
type etcdSummary struct {
	Series    version.Version `json:"series,omitzero"`
	ClusterID string          `json:"cluster_id"`
	MemberID  string          `json:"member_id"`
	Size      int64           `json:"size"`
	// Restored says that a server would convert the directory.
	Restored bool `json:"restored"`
	// Barred says that plain etcd exits, because Rung decides or is about to.
	Barred bool `json:"barred"`
}

// inspectEtcd returns nil if there is no data of etcd's, or none of it can be read.
func inspectEtcd(dir etcddir.Dir) (*etcdSummary, error) {
	data, _, err := dir.Find()
	if data.MemberID == 0 {
		return nil, err
	}
	barred, errBar := dir.Barred()
	return &etcdSummary{
		Series: data.Series, ClusterID: fmt.Sprintf("%x", data.ClusterID), MemberID: data.MemberID.String(),
		Size: data.Bytes, Restored: data.Restored, Barred: barred,
	}, errors.Join(err, errBar)
}

func (s etcdSummary) lines() (lines []string) {
	switch {
	case s.Restored:
		lines = append(lines, "Decides:\tneither yet: etcdutl has restored a backup, and no server has run on it")
	case s.Barred:
		lines = append(lines, "Decides:\tRung; plain etcd exits at its start")
	default:
		lines = append(lines, "Decides:\tetcd")
	}
	if !s.Series.IsZero() {
		lines = append(lines, "etcd's series:\t"+s.Series.Series())
	}
	return append(lines, "etcd's cluster ID:\t"+s.ClusterID, "etcd's member ID:\t"+s.MemberID, "etcd's database size:\t"+size(s.Size))
}

// checkKnowsInPlace refuses a copy beside etcd's data to a release that could not have made it.
func (env Env) checkKnowsInPlace(dir *datadir.Dir) error {
	if env.Release.Has(release.InPlace) {
		return nil
	}
	return dir.CheckEtcdAside()
}

// checkRungDecides refuses to back up a copy, which may be behind etcd.
func checkRungDecides(path string) error {
	dir := etcddir.Dir{Path: path}
	if barred, err := dir.Barred(); err != nil || !dir.Exists() || barred && datadir.HasCopy(path) {
		return err
	}
	return fmt.Errorf("etcd decides in data directory %s, so no data of Rung's there is fit for a backup. Run `etcdctl snapshot save` against a member "+
		"that runs. If none can, copy %s, which lacks what is only in etcd's WAL, and restore that with `etcdutl snapshot restore --skip-hash-check`",
		path, dir.DatabasePath())
}

// checkNotReplacing refuses to migrate a directory that still has etcd's side.
func checkNotReplacing(dir *datadir.Dir) error {
	if !dir.BesideEtcd() {
		return nil
	}
	return fmt.Errorf("cannot migrate %s while etcd is being replaced in place on it. Nothing was changed. "+
		"Start the member, and end the replacement with `rungctl move finalize` unless that is done", dir.Path())
}
