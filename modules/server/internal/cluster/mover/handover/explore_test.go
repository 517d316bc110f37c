package handover

import (
	"hash/maphash"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// maxStates bounds the memory of a search.
const maxStates = 2_000_000

// exploration is the result of a breadth-first search.
type exploration struct {
	states int
	// violation is the first that was found, and trace a shortest way to it.
	violation violation
	trace     string
	// reached says that some world has met the search's goal.
	reached bool
}

// origin is the event that first led to a world, and the number of the world before.
type origin struct{ parent, event int32 }

// explore keeps a hash of each world that it has left. The chance that two of a million
// share one is below 1 in 10 million.
func explore(m *model, b budget, goal func(*world) bool) (e exploration) {
	events, seed := m.events(), maphash.MakeSeed()
	level, origins := []world{newWorld(b)}, []origin{{}}
	seen, cleaned := map[uint64]struct{}{maphash.Comparable(seed, level[0]): {}}, map[world]violation{}
	var (
		next  world
		below []world
	)
	for ; len(level) > 0; level, below = below, level[:0] {
		for i := range level {
			w := &level[i]
			e.reached = e.reached || goal != nil && goal(w)
			if e.violation = m.violation(w); e.violation == "" {
				var known bool
				next = aftermath(w)
				if e.violation, known = cleaned[next]; !known {
					e.violation = m.cleanUp(&next)
					cleaned[aftermath(w)] = e.violation
				}
			}
			if len(seen) > maxStates {
				e.violation = tooLarge
			}
			if e.violation != "" {
				e.trace = traceOf(events, b, origins, e.states)
				return e
			}
			for n := range events {
				if next = *w; !events[n].run(&next) {
					continue
				}
				hash := maphash.Comparable(seed, next)
				if _, known := seen[hash]; !known {
					seen[hash], below, origins = struct{}{}, append(below, next), append(origins, origin{int32(e.states), int32(n)})
				}
			}
			e.states++
		}
	}
	return e
}

func traceOf(events []event, b budget, origins []origin, last int) (trace string) {
	var way []event
	for at := int32(last); at != 0; at = origins[at].parent {
		way = append(way, events[origins[at].event])
	}
	w := newWorld(b)
	for _, event := range slices.Backward(way) {
		if trace += "\n\t" + event.name; event.detail != nil {
			trace += event.detail(&w)
		}
		event.run(&w)
	}
	return trace
}

func TestEveryInterleavingKeepsThePromises(t *testing.T) {
	reopened := func(w *world) bool { return w.log.at.began > 1 && w.log.key == 0 }
	returned := func(w *world) bool { return w.log.at.began > 1 }
	overAgain := func(w *world) bool { return w.log.phase() == move.Trailing && w.log.at.began > 1 }
	secondTry := func(w *world) bool { return w.log.phase() == move.Trailing && w.left.cutOvers == 0 }
	stoodDown := func(w *world) bool { return w.log.phase() == move.Abandoned && w.abandoned }
	sealed := func(w *world) bool { return w.log.state().Over() && w.source.shut }
	for _, c := range []struct {
		name   string
		budget budget
		// goal shows that the scenario gets as far as its name says.
		goal func(*world) bool
	}{
		{"over and back", budget{writes: 2, cutOvers: 1, returns: 1, openings: 1}, reopened},
		{"over, back and over", budget{writes: 1, cutOvers: 2, returns: 1, openings: 1}, overAgain},
		{"a second try", budget{direct: 1, cutOvers: 2, openings: 2, authOff: true}, secondTry},
		{"a member crashes", budget{writes: 1, cutOvers: 1, returns: 1, crashes: 1}, returned},
		{"a client on the source", budget{writes: 1, cutOvers: 1, returns: 1, direct: 1}, returned},
		{"a lease", budget{grants: 1, cutOvers: 1, returns: 1, polls: 1}, returned},
		{"a late request", budget{cutOvers: 2, returns: 1, openings: 2, late: 1}, overAgain},
		{"a promotion during writes", budget{writes: 2, direct: 1, promotions: 1}, sealed},
		{"a promotion after a failed cut-over", budget{cutOvers: 1, openings: 1, promotions: 1, abandons: 1, authOff: true}, sealed},
		{"an abandon", budget{writes: 1, direct: 1, cutOvers: 1, abandons: 1}, stoodDown},
		{"an abandon with auth off", budget{writes: 1, cutOvers: 1, returns: 1, openings: 1, abandons: 1, authOff: true}, stoodDown},
		{"an abandon after a second try", budget{cutOvers: 2, openings: 1, abandons: 1}, stoodDown},
		{"a restored source", budget{writes: 1, direct: 1, cutOvers: 1, returns: 1, restores: 3}, overAgain},
		{"in place: over, back and over", budget{direct: 1, cutOvers: 2, returns: 1, openings: 1, inPlace: true}, overAgain},
		{"in place: an abandon", budget{cutOvers: 1, openings: 1, abandons: 1, inPlace: true}, stoodDown},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			e := explore(newModel(""), c.budget, c.goal)
			switch t.Logf("%d states", e.states); {
			case e.violation != "":
				t.Errorf("%s:%s", e.violation, e.trace)
			case !e.reached:
				t.Error("no world has met the goal")
			}
		})
	}
}

// flaw is a fault that is planted in the model's members, source or leaders.
type flaw string

const (
	skippedPromise      flaw = "a skipped promise"
	earlyPromise        flaw = "a promise before the drain"
	forwardsAtStart     flaw = "forwarding before catching up"
	noSpaceFence        flaw = "NOSPACE as the fence"
	sharedFence         flaw = "one fence for all attempts"
	liftBeforeAbort     flaw = "lifting the fence before the abort"
	onlyLatestLifted    flaw = "forgetting the fences of earlier attempts"
	unstampedLeases     flaw = "leases that were read before the cut-over"
	trustedRevision     flaw = "trusting the source's revision in the trail"
	writesDuringReturn  flaw = "writes during a return"
	ackedWithoutCopy    flaw = "an answer without the copy"
	unguarded           flaw = "closing and opening without a guard"
	operatorFirst       flaw = "closing with the operator's login"
	promotionKeepsStamp flaw = "a promotion that keeps the stamp"
	noLook              flaw = "members that do not look at the source"
	noNotice            flaw = "an abandon that gives no notice"
	nothingMissing      flaw = "standing down at the cluster's own revision"
	noMarkOnceSealed    flaw = "no mark on a source that was closed for good"
	noLiftOnceAbandoned flaw = "leaving late fences on an abandoned source"

	barsBeforeSync    flaw = "a bar that is more durable than the key"
	ignoresKey        flaw = "passing calls through unless a whole closing is recorded"
	needsQuorumToPass flaw = "a node that waits for the log to show an abandon"

	// These two lift an assumption.
	lateDuringOpening      flaw = "a late request during an opening"
	abandonAfterLeftClosed flaw = "an abandon between a promotion and its closing of a source that was left closed"
)

func expect(t *testing.T, m *model, b budget, want violation) {
	t.Helper()
	t.Parallel()
	e := explore(m, b, nil)
	if e.violation != want {
		t.Fatalf("after %d states the search found %q, and not %q%s", e.states, e.violation, want, e.trace)
	}
	t.Logf("%s:%s", e.violation, e.trace)
}

func TestPlantedFaultsAreFound(t *testing.T) {
	for _, c := range []struct {
		flaw   flaw
		budget budget
		want   violation
	}{
		{skippedPromise, budget{writes: 1, cutOvers: 1}, brokenTrail},
		{earlyPromise, budget{writes: 1, cutOvers: 1}, brokenTrail},
		{forwardsAtStart, budget{writes: 1, cutOvers: 1, crashes: 1}, brokenTrail},
		{noSpaceFence, budget{cutOvers: 1, direct: 1}, lostWrite},
		{sharedFence, budget{cutOvers: 2, openings: 1, direct: 1}, lostWrite},
		{liftBeforeAbort, budget{cutOvers: 1, direct: 1}, lostWrite},
		{onlyLatestLifted, budget{cutOvers: 1, openings: 1}, staysFenced},
		{unstampedLeases, budget{grants: 1, cutOvers: 1, polls: 1}, lostLease},
		{trustedRevision, budget{writes: 1, cutOvers: 1, returns: 1, direct: 1}, lostWrite},
		{writesDuringReturn, budget{grants: 1, cutOvers: 1, returns: 1}, lostLease},
		{ackedWithoutCopy, budget{writes: 1, promotions: 1}, lostWrite},
		{unguarded, budget{cutOvers: 1, openings: 1}, staysClosed},
		{operatorFirst, budget{cutOvers: 1, openings: 1, late: 1}, staysClosed},
		{promotionKeepsStamp, budget{cutOvers: 1, openings: 1, promotions: 1}, staysOpen},
		{noLook, budget{cutOvers: 1, abandons: 1}, bothServe},
		{noNotice, budget{cutOvers: 1, abandons: 1}, bothServe},
		{nothingMissing, budget{writes: 1, cutOvers: 1, abandons: 1}, lostWrite},
		{noMarkOnceSealed, budget{promotions: 1, abandons: 1}, closedAgain},
		{noLiftOnceAbandoned, budget{cutOvers: 2, openings: 1, abandons: 1}, staysFenced},
	} {
		t.Run(string(c.flaw), func(t *testing.T) { expect(t, newModel(c.flaw), c.budget, c.want) })
	}
}

// edit changes a list of steps.
type edit func([]Step) []Step

func drop(names ...string) edit {
	return func(steps []Step) []Step {
		return slices.DeleteFunc(steps, func(s Step) bool { return slices.Contains(names, s.Name) })
	}
}

func swap(a, b string) edit {
	return func(steps []Step) []Step {
		index := func(name string) int { return slices.IndexFunc(steps, func(s Step) bool { return s.Name == name }) }
		if i, j := index(a), index(b); i >= 0 && j >= 0 {
			steps[i], steps[j] = steps[j], steps[i]
		}
		return steps
	}
}

func TestPlantedFaultsInTheOrderAreFound(t *testing.T) {
	for _, c := range []struct {
		name   string
		task   task
		edit   edit
		budget budget
		want   violation
	}{
		{"a lease not reconciled", cuttingOver, drop("store the leases"), budget{grants: 1, cutOvers: 1}, lostLease},
		{"leases stored before they are read", cuttingOver, swap("renew the source's leases", "store the leases"), budget{grants: 1, cutOvers: 1}, lostLease},
		{"no fence", cuttingOver, drop("fence the source", "check the fence"), budget{direct: 1, cutOvers: 1}, lostWrite},
		{"no closing", cuttingOver, drop("close the source", "check the closing"), budget{cutOvers: 1}, staysFenced},
		{"no drain", returning, drop("drain the replay"), budget{grants: 1, cutOvers: 1, returns: 1}, lostLease},
		{"a drain before writes are held", returning, swap("begin the return", "drain the replay"), budget{grants: 1, cutOvers: 1, returns: 1}, lostLease},
		{"an opening that lets the closing go on", opening, drop("end the closing"), budget{cutOvers: 1, openings: 1}, staysClosed},
		{"a key forgotten before the opening", opening, swap("open the source", "forget the key"), budget{cutOvers: 1}, staysClosed},
		{"closing for good without a look", closingForGood, drop("look at the source"), budget{promotions: 1, abandons: 1}, closedAgain},
		{"a key forgotten before the final fence", closingForGood, swap("fence the source for good", "forget the key"), budget{cutOvers: 1, promotions: 1}, staysOpen},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newModel("")
			p := &m.procedures[c.task]
			p.Prepare, p.Held = c.edit(slices.Clone(p.Prepare)), c.edit(slices.Clone(p.Held))
			expect(t, m, c.budget, c.want)
		})
	}
}

// The promises depend on these assumptions, which docs/move-protocol.md lists as limits.
func TestEachAssumptionIsNeeded(t *testing.T) {
	for _, c := range []struct {
		flaw   flaw
		budget budget
		want   violation
	}{
		{lateDuringOpening, budget{cutOvers: 1, openings: 1, late: 1}, staysClosed},
		{"a late request with auth off", budget{cutOvers: 1, openings: 1, late: 1, authOff: true}, staysClosed},
		{abandonAfterLeftClosed, budget{cutOvers: 1, promotions: 1, abandons: 1}, closedAgain},
	} {
		t.Run(string(c.flaw), func(t *testing.T) { expect(t, newModel(c.flaw), c.budget, c.want) })
	}
}
