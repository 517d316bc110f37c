package version

// Phase summarizes a [State] for an operator.
type Phase string

// The phases. Where several fit, the first listed is given.
const (
	// Starting: the cluster has no version yet.
	Starting Phase = "starting"
	// Migrating: the version was lowered, and some member's data is still newer.
	Migrating Phase = "migrating"
	// Downgrading: all data is migrated, and newer binaries remain to be replaced.
	Downgrading Phase = "downgrading"
	// Raising: a raise waits for promises.
	Raising Phase = "raising"
	// Held: an operator keeps the version from rising.
	Held Phase = "held"
	// Mixed: members run different releases.
	Mixed Phase = "mixed"
	// Stable: nothing is under way.
	Stable Phase = "stable"
)

// Phases lists every phase.
func Phases() []Phase { return []Phase{Starting, Migrating, Downgrading, Raising, Held, Mixed, Stable} }

// Phase returns the phase that the cluster is in.
func (s State) Phase() Phase {
	switch {
	case s.Cluster.IsZero():
		return Starting
	case s.Migrating():
		return Migrating
	case s.Downgrading:
		return Downgrading
	case s.Raise.Open():
		return Raising
	case s.Held:
		return Held
	case s.Mixed():
		return Mixed
	default:
		return Stable
	}
}
