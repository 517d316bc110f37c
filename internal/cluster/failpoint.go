package cluster

import (
	"errors"
	"os"
	"syscall"
)

// FailpointVariable names, in a server's environment, the file that holds the armed step.
const FailpointVariable = "RUNG_FAILPOINT_FILE"

// Step names a point at which a server built with the "failpoints" tag can be
// made to kill itself.
type Step string

// The steps of a raise of the cluster version.
const (
	RaiseOpened    Step = "raise-opened"
	RaiseStamped   Step = "raise-stamped"
	RaisePromised  Step = "raise-promised"
	RaiseCommitted Step = "raise-committed"
)

// The steps of a downgrade.
const (
	DowngradeEnabled  Step = "downgrade-enabled"
	MigrationBatch    Step = "migration-batch"
	DowngradeMigrated Step = "downgrade-migrated"
	DowngradeLogCut   Step = "downgrade-log-cut"
	DowngradeStamped  Step = "downgrade-stamped"
)

// Steps of a running member's other work on its data.
const (
	BatchInParts      Step = "batch-in-parts"
	RollbackBatch     Step = "rollback-batch"
	CompactionBatch   Step = "compaction-batch"
	SnapshotStaged    Step = "snapshot-staged"
	SnapshotInstalled Step = "snapshot-installed"
)

// Steps of a move of the log to --wal-dir.
const (
	LogCopied   Step = "log-copied"
	LogSetAside Step = "log-set-aside"
	LogSwitched Step = "log-switched"
)

// Steps of a change of the data directory's layout. Each is reached once for every file.
const (
	LayoutMovedIn  Step = "layout-moved-in"
	LayoutMovedOut Step = "layout-moved-out"
)

// Steps of a conversion of what etcdutl has restored. The second is also in the end of a replacement in place.
const (
	ConversionFilled Step = "conversion-filled"
	SettingEtcdAside Step = "setting-etcd-aside"
)

// Steps of the continuous backup. Each follows the upload of a file.
const (
	BackupTimeline Step = "backup-timeline"
	BackupSegment  Step = "backup-segment"
	BackupPart     Step = "backup-part"
)

// Steps of the offline commands.
const (
	OfflineBatch    Step = "offline-batch"
	OfflineMarked   Step = "offline-marked"
	ConvertBatch    Step = "convert-batch"
	ConvertSwitched Step = "convert-switched"
	RestoreBatch    Step = "restore-batch"
)

func (m *Member) failpointFile() string { return m.file(".failpoint") }

// Arm makes the member, or its next offline command, die of SIGKILL when it
// next reaches the step. That death is not a fault. The member need not be
// running yet.
func (m *Member) Arm(step Step) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recordTripLocked()
	m.armed = true
	return os.WriteFile(m.failpointFile(), []byte(step), 0o600)
}

// Disarm withdraws a step that has not been reached.
func (m *Member) Disarm() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := os.Remove(m.failpointFile())
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	m.armed = false
	return err
}

// Tripped reports whether the armed step has been reached. It is false again
// once the member is started or armed.
func (m *Member) Tripped() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.trippedLocked()
}

// The process removes the file just before it kills itself.
func (m *Member) trippedLocked() bool {
	_, err := os.Stat(m.failpointFile())
	return m.armed && errors.Is(err, os.ErrNotExist)
}

// recordTripLocked notes that the process died at its failpoint, which is no
// fault. Call it before changing the failpoint file, whose absence shows that.
func (m *Member) recordTripLocked() {
	if p := m.process; p != nil && p.Exited() && p.exit.Signal == syscall.SIGKILL && m.trippedLocked() {
		m.mayExit = true
	}
}
