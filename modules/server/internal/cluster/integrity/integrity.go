package integrity

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// digestInterval is the time between comparisons of digests, and how long each
	// waits for a member.
	digestInterval = time.Second
	// newestTimeout is how long a member's start waits for each answer of a peer.
	newestTimeout = 250 * time.Millisecond
	// tieRounds is how often members that differ with no majority are asked, while
	// one that could decide is silent.
	tieRounds = 4
)

// processID tells this process's running sum from that of an earlier one.
var processID = rand.Uint64()

// Checker compares one member's data with the others'.
type Checker struct {
	Self      consensus.ID
	State     machine.Parts
	Machine   *machine.Machine
	Transport consensus.Transport
	IsLeader  func() bool
	// Transfer passes the leadership to another member.
	Transfer func(context.Context, consensus.ID) error
	Barrier  func(context.Context) error
	Propose  func(context.Context, *recordpb.Command) (proto.Message, error)

	// While it leads, it compares the whole store at every Interval, and the
	// recorded hashes at every CompactionInterval. Zero is never.
	Interval, CompactionInterval time.Duration

	Logger *slog.Logger

	// accused is set while the leader has an alarm about this member that this member has
	// not applied. A member that is ahead in another history never applies that entry.
	accused atomic.Bool
	// alarmed is set from an alarm until a scan has begun after its disarming.
	alarmed atomic.Bool
	// missed holds the IDs of the members that the last scan lacked.
	missed sync.Map
}

// Run compares, and answers the other members, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	defer c.Transport.Serve(consensus.Handler{Call: c.serve})()
	scans := make(chan scan, 1)
	var tasks sync.WaitGroup
	tasks.Go(func() { c.compareDigests(ctx, scans) })
	tasks.Go(func() { c.runScans(ctx, scans) })
	tasks.Go(func() { c.compareHashes(ctx) })
	tasks.Wait()
}

// Suspect reports whether this member's data may be wrong: an alarm names it, or
// says that the members differ with no majority.
func (c *Checker) Suspect() bool { return c.State.Alarms.Suspects(c.Self) || c.accused.Load() }

func (c *Checker) named(member consensus.ID) bool {
	return slices.Contains(c.State.Alarms.All(), alarm.Alarm{Member: member, Type: pb.AlarmType_CORRUPT})
}

// CheckNewest compares the digests and one piece of the newest history, so that a
// member which starts on other data is named before it serves.
func (c *Checker) CheckNewest(ctx context.Context) {
	const newestRevisions = 64
	c.judge(ctx, 0, func() votes { return c.askDigests(ctx, newestTimeout).digests() })
	revision := c.State.Keys.Revision()
	newest := question{From: mvcc.Place{Revision: max(revision-newestRevisions, 0)}, Through: revision}
	c.judge(ctx, 0, func() votes { return c.ask(ctx, newest, newestTimeout).pieces() })
}

// judge raises the alarm about the members that two polls in a row outvote. It
// repeats a poll that has no majority and lacks a member, up to patience times; with
// no patience it leaves such a poll to the leader.
func (c *Checker) judge(ctx context.Context, patience int, poll func() votes) {
	loads := c.State.Keys.Loads()
	var before []consensus.ID
	for round := 0; ; round++ {
		cast := poll()
		// A member that is known to differ has no say about the others.
		maps.DeleteFunc(cast, func(member consensus.ID, _ any) bool { return c.named(member) })
		found := outvoted(cast)
		if len(found) == 0 || c.named(found[0]) {
			return
		}
		// A move replaces the history under the same revisions. If any member had
		// done so when it answered, then this one has too after the barrier.
		if c.Barrier(ctx) != nil || c.State.Keys.Loads() != loads {
			return
		}
		if found[0] == alarm.Everyone && len(cast) < len(c.State.Members.Current().Members) {
			if patience == 0 || round < patience && wake.Sleep(ctx, digestInterval) != nil {
				return
			}
			if round < patience {
				continue
			}
		}
		if slices.Equal(found, before) {
			c.raise(ctx, found)
			return
		}
		before = found
	}
}

func (c *Checker) raise(ctx context.Context, members []consensus.ID) {
	for _, member := range members {
		c.Logger.Error("members' data differs; replace the member named, then run \"etcdctl alarm disarm\"", "member", member.String())
		if _, err := c.Propose(ctx, alarm.Raise(member, pb.AlarmType_CORRUPT)); err != nil {
			c.Logger.Warn("could not raise the corruption alarm", "error", err)
		}
		// If the alarm was lost or is soon disarmed, a scan finds the difference again.
		c.alarmed.Store(true)
	}
}
