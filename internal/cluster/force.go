package cluster

// Steps of recovery without a quorum.
const (
	ReplayBatch   Step = "replay-batch"
	ForceStamped  Step = "force-stamped"
	ForceReplayed Step = "force-replayed"
	ForceFinished Step = "force-finished"
	BackupWritten Step = "backup-written"
)

// KeepOnly kills every other member and forgets it, without telling the cluster.
// Their data directories stay.
func (c *Cluster) KeepOnly(survivor *Member) {
	for _, m := range c.Members() {
		if m != survivor {
			m.Kill()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = []*Member{survivor}
}
