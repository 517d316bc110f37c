package faults

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/internal/cluster"
)

// Kind is a way in which things go wrong. Those that name no other target hit one member.
type Kind string

// The faults of members.
const (
	Kill    Kind = "kill -9"
	KillAll Kind = "kill -9 of all"
	// Failpoint kills a member, or its offline command, at a step of its work.
	Failpoint Kind = "failpoint"
	Pause     Kind = "pause"
	// KillEtcd kills the etcd that runs under a member's Rung, which starts it again.
	KillEtcd Kind = "kill -9 of its etcd"
	// SkewClock kills a member, whose clock is wrong from then on. Only the simulator has it.
	SkewClock Kind = "skewed clock"
)

// The faults of the network between members.
const (
	Isolate Kind = "partition"
	// Split cuts off the victim together with the next member.
	Split   Kind = "partition of two"
	Deafen  Kind = "partition inwards"
	Mute    Kind = "partition outwards"
	CutLink Kind = "partition from one peer"
	Delay   Kind = "delay"
	// Disconnect breaks the victim's connections again and again.
	Disconnect Kind = "lost connections"
)

// The faults of disks.
const (
	SlowDisk  Kind = "slow disk"
	HangDisk  Kind = "hanging disk"
	FullDisk  Kind = "full disk"
	FailSyncs Kind = "failing syncs"
	PowerCut  Kind = "power cut"
	Blackout  Kind = "power cut of all"
)

// The faults of the store of a [Backup].
const (
	StoreDown Kind = "store down"
	SlowStore Kind = "slow store"
	// HangStore performs the requests in the end, also those whose callers have given up.
	HangStore Kind = "hanging store"
	FullStore Kind = "full store"
	// LoseReplies performs puts, and does not answer them.
	LoseReplies Kind = "lost replies from the store"
	// LatePuts refuses the victim's puts, and performs them in the end.
	LatePuts Kind = "late puts to the store"
	// CutOffStore is [HangStore] for the victim alone.
	CutOffStore Kind = "partition from the store"
	LoseFile    Kind = "lost file in the store"
	AlterFile   Kind = "altered file in the store"
	// RotateKey is no fault, but comes beside an action as one does.
	RotateKey Kind = "new key for the store"
)

// Keeps says which of the sectors that were not synced outlive a power cut. The zero value keeps none.
type Keeps string

// These are named after the functions of package disk.
const (
	KeepsSome      Keeps = "some sectors"
	KeepsStart     Keeps = "the first sectors"
	KeepsAllButOne Keeps = "all sectors but one"
)

func (k Keeps) from(random *rand.Rand) disk.Keep {
	switch k {
	case KeepsSome:
		return disk.KeepSome(random)
	case KeepsStart:
		return disk.KeepStart(random)
	case KeepsAllButOne:
		return disk.KeepAllButOne(random)
	default:
		return disk.KeepNone
	}
}

// Fault is one thing that goes wrong during a step.
type Fault struct {
	Kind   Kind
	Victim Pick
	// After is counted from the start of the action.
	After, Lasts time.Duration
	// At is where a [Failpoint] kills.
	At cluster.Step `json:",omitempty"`
	// LosesPower makes a [Failpoint], or a disk that is full or fails, end with a power cut.
	LosesPower bool  `json:",omitempty"`
	Keeps      Keeps `json:",omitempty"`
	// Count is how many locks and calls to the disk a kill lets pass, or how many syncs a
	// power cut or [FailSyncs] does. It also chooses the file of a [LoseFile] or an [AlterFile].
	Count int `json:",omitempty"`
	// Again is how many more times a kill or a power cut hits the recovery from the last.
	Again int `json:",omitempty"`
	// By is the size of a [Delay], a [SlowDisk], a [SlowStore] or a [SkewClock], or the time between two of [Disconnect].
	By time.Duration `json:",omitempty"`
}

func (f Fault) String() string {
	return fmt.Sprintf("%s%s%s (%s) after %v for %v%s%s%s%s", f.Kind, mention(" %s", f.At), mention(" by %v", f.By), f.Victim, f.After, f.Lasts,
		mention(", at count %d", f.Count), mentionIf(f.LosesPower, ", losing power"), mention(", keeping %s", f.Keeps), mention(", and %d times again", f.Again))
}
