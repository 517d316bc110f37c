package admin

import (
	"strconv"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// ID is a member's or a cluster's ID. Its text is hexadecimal, as in etcdctl.
type ID uint64

// String gives the ID in hexadecimal.
func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText writes what String gives.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*id = ID(n)
	return err
}

// Status is the whole cluster, as one member found it.
type Status struct {
	ClusterID ID `json:"cluster_id"`
	// Reporter is the member that answered.
	Reporter ID `json:"reporter"`
	// Quorum says that a majority follows one leader. Without it, the
	// cluster's state is only the last that the reporter knows.
	Quorum bool `json:"quorum"`

	ClusterVersion version.Version `json:"cluster_version"`
	// Ceiling is the newest release that every member supports.
	Ceiling version.Version `json:"ceiling"`
	Phase   version.Phase   `json:"phase"`
	Held    bool            `json:"held"`
	// Downgrading lasts until every member runs the cluster version's release.
	Downgrading bool `json:"downgrading"`

	// Revision and Alarms are empty if the reporter is too old to give them.
	Revision int64   `json:"revision,omitempty"`
	Alarms   []Alarm `json:"alarms,omitempty"`
	// Move is set on a cluster that was started with --follow.
	Move *MoveStatus `json:"move,omitempty"`
	// Backup is set if a reachable member runs with --backup-to.
	Backup *BackupStatus `json:"backup,omitempty"`

	// Members is sorted by name.
	Members []Member `json:"members"`
	// NextStep tells the operator what to do, in plain words.
	NextStep string `json:"next_step"`
}

// Role is a member's present part in the cluster.
type Role string

// The roles.
const (
	Leader   Role = "leader"
	Follower Role = "follower"
	Learner  Role = "learner"
	// Joining is a voter that does not vote yet, because it is catching up.
	Joining Role = "joining"
	// Unstarted is a member that was added and holds no data.
	Unstarted Role = "unstarted"
)

// Member describes one member. For an unreachable member, only the fields that
// come from the replicated state are filled in.
type Member struct {
	ID         ID       `json:"id"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peer_urls"`
	ClientURLs []string `json:"client_urls"`
	Role       Role     `json:"role"`
	Reachable  bool     `json:"reachable"`

	// StartedAt is when the member's process started, by its own clock. It is
	// zero if that member or the reporter is too old to say.
	StartedAt time.Time `json:"started_at,omitzero"`

	Backend   backend.Name   `json:"backend"`
	Consensus consensus.Name `json:"consensus"`

	// BinaryVersion is the release that it runs, such as 3.5.0, and
	// OldestVersion the lowest cluster version which that binary serves.
	BinaryVersion  version.Version `json:"binary_version"`
	OldestVersion  version.Version `json:"oldest_version"`
	ClusterVersion version.Version `json:"cluster_version"`
	StorageVersion version.Version `json:"storage_version"`

	// Applied is its last applied log entry, and Lag the number of entries by
	// which that trails the most advanced member.
	Applied consensus.Index `json:"applied_index"`
	Lag     uint64          `json:"lag"`
	// Healthy says that it follows the leader, has caught up since it started
	// and is not far behind.
	Healthy bool `json:"healthy"`

	// Quota is nil if that member or the reporter is too old to give it.
	Quota *Quota `json:"quota,omitempty"`

	// CheckedBytes is what it has read so far for a preflight, or zero if none is running.
	CheckedBytes int64 `json:"checked_bytes,omitempty"`
	// Migration is set until it has completed a downgrade.
	Migration *Migration `json:"migration,omitempty"`
	// Settled says that the member's storage version is the cluster version,
	// and is not about to change.
	Settled bool `json:"settled"`
	// Problem is the failure that keeps it from settling, if there is one.
	Problem string `json:"problem,omitempty"`

	// SafeToStop says that a healthy quorum remains if this one member stops.
	SafeToStop bool `json:"safe_to_stop"`
}

// Migration is a member's progress in a downgrade.
type Migration struct {
	Percent int `json:"percent"`
	// Scanned counts the rows passed, out of about Total.
	Scanned int64 `json:"scanned"`
	Total   int64 `json:"total"`
}

// Unsettled returns the members that hold data and are not [Member.Settled].
// When there are none, each can be restarted on any binary that serves the
// cluster version.
func (s *Status) Unsettled() []Member {
	var members []Member
	for _, m := range s.Members {
		if !m.Settled && m.Role != Unstarted {
			members = append(members, m)
		}
	}
	return members
}
