package check

import (
	"cmp"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/rungkv/rung/internal/load"
)

const searchTimeout = time.Minute

// Linearizable checks that the operations took effect in one order that agrees
// with real time. Porcupine searches for that order on each register, and the
// revisions in the answers must follow real time across all keys.
func Linearizable(h *load.History) error {
	var found findings
	registers := registerHistories(h)
	for _, key := range slices.Sorted(maps.Keys(registers)) {
		switch porcupine.CheckOperationsTimeout(register, registers[key], searchTimeout) {
		case porcupine.Illegal:
			found.add("no order explains the %d operations on %s", len(registers[key]), key)
		case porcupine.Unknown:
			found.add("the search for an order on %s did not end in %v", key, searchTimeout)
		case porcupine.Ok:
		}
	}
	checkRevisionOrder(h, &found)
	return found.err("the history is not linearizable")
}

// Visualize writes an HTML page that shows how far the first register that is
// not linearizable can be explained. It writes nothing if there is none.
func Visualize(h *load.History, page io.Writer) error {
	registers := registerHistories(h)
	for _, key := range slices.Sorted(maps.Keys(registers)) {
		if result, info := porcupine.CheckOperationsVerbose(register, registers[key], searchTimeout); result == porcupine.Illegal {
			return porcupine.Visualize(register, info, page)
		}
	}
	return nil
}

// register is the model of one key. Its state is the value, and an operation
// carries its own output.
var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		return step(state.(string), input.(load.Operation))
	},
	DescribeOperation: func(input, _ any) string {
		op := input.(load.Operation)
		return op.String() + ", saw " + cmp.Or(op.Seen, "nothing")
	},
}

func step(value string, op load.Operation) (legal bool, next string) {
	legal = op.Kind == load.Put || op.Outcome == load.Unknown || op.Seen == value
	if op.Kind == load.Get || (op.Kind == load.Swap && op.Expect != value) {
		return legal, value
	}
	return legal, op.Value
}

// registerHistories groups the operations by key. One of unknown outcome never
// returns, so it may be placed after all others. Each of those doubles the
// search, so a value that nobody saw is left out: every order with it is still
// an order without it.
func registerHistories(h *load.History) map[string][]porcupine.Operation {
	seen := map[string]bool{}
	for _, op := range h.Operations {
		seen[op.Seen] = true
	}
	seen[""] = true // what a delete writes

	registers := map[string][]porcupine.Operation{}
	for _, op := range h.Operations {
		if op.Kind == load.Append || op.Outcome == load.Failed || (op.Outcome == load.Unknown && !seen[op.Value]) {
			continue
		}
		returned := int64(op.Return)
		if op.Outcome == load.Unknown {
			returned = math.MaxInt64
		}
		registers[op.Key] = append(registers[op.Key],
			porcupine.Operation{ClientId: op.Client, Input: op, Call: int64(op.Call), Return: returned})
	}
	return registers
}

// checkRevisionOrder checks that no answer carries an older revision than one
// that was returned before its call.
func checkRevisionOrder(h *load.History, found *findings) {
	byCall := slices.DeleteFunc(slices.Clone(h.Operations), func(op load.Operation) bool { return op.Outcome != load.Acknowledged })
	byReturn := slices.Clone(byCall)
	slices.SortFunc(byCall, func(a, b load.Operation) int { return cmp.Compare(a.Call, b.Call) })
	slices.SortFunc(byReturn, func(a, b load.Operation) int { return cmp.Compare(a.Return, b.Return) })

	var newest load.Operation
	for _, op := range byCall {
		for ; len(byReturn) > 0 && byReturn[0].Return < op.Call; byReturn = byReturn[1:] {
			if byReturn[0].Revision > newest.Revision {
				newest = byReturn[0]
			}
		}
		if op.Revision < newest.Revision || (op.Wrote() && op.Revision == newest.Revision) {
			found.add("the revision went back: %s, after %s", op, newest)
		}
	}
}
