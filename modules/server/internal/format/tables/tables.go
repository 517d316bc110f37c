// Package tables numbers the tables of a member's backend.
//
// The numbers are part of the data directory's format and of peer snapshots:
// none ever changes or is used again. The package that owns a table owns the
// encoding of its rows. Package migration declares the release that
// introduced each table, and a table that it does not declare cannot be
// written.
package tables

import "github.com/rungkv/rung/modules/core/backend"

// Replicated tables, which hold the same logical rows on every member.
const (
	// Progress holds the applied position and what makes proposals apply once.
	Progress backend.Table = 0
	// Cluster holds the members and the state of the version negotiation.
	Cluster backend.Table = 1
	// Alarms holds the raised alarms.
	Alarms backend.Table = 2
	// Leases holds the granted leases.
	Leases backend.Table = 3
	// Auth holds users, roles and whether authentication is on.
	Auth backend.Table = 4
	// Store holds the key-value store's revisions and totals.
	Store backend.Table = 5
	// Keys indexes the history by key.
	Keys backend.Table = 6
	// History holds every uncompacted change, in order of revision.
	History backend.Table = 7
	// Counts holds the numbers of keys in ranges.
	Counts backend.Table = 8
	// LeaseKeys holds the keys attached to each lease.
	LeaseKeys backend.Table = 9
	// Move holds the state of a move from another cluster.
	Move backend.Table = 12
)

// ProgressKey names the row of Progress without which no binary opens a state.
const ProgressKey = "progress"

// Local tables, which belong to one member and are left out of snapshots.
const (
	// Hashes holds the hashes recorded at compactions.
	Hashes backend.Table = 10
	// Migration holds the cursors of unfinished migrations.
	Migration backend.Table = 11
)
