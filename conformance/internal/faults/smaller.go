package faults

import (
	"iter"
	"reflect"
	"slices"

	"github.com/rungkv/rung/internal/cluster"
)

// Smaller returns the valid plans that have one sequence, step, fault or option less, the largest cuts first.
func (p Plan) Smaller() iter.Seq[Plan] {
	if p.Move != nil {
		return p.withSmallerMoves
	}
	return slices.Values(slices.Concat(p.withFewerSequences(), p.withSmallerSequences(), p.plainer()))
}

func without[S ~[]T, T any](all S, i int) S { return slices.Delete(slices.Clone(all), i, i+1) }

func replaced[S ~[]T, T any](all S, i int, with T) S {
	return slices.Replace(slices.Clone(all), i, i+1, with)
}

func (s Sequence) end() cluster.Release { return s[len(s)-1].Settles }

// withFewerSequences drops the first, the last, or one that ends on the release on which it began.
func (p Plan) withFewerSequences() (plans []Plan) {
	for i, sequence := range slices.Backward(p.Sequences) {
		smaller := p
		smaller.Sequences = without(p.Sequences, i)
		switch {
		case i == len(p.Sequences)-1:
		case i == 0:
			smaller.Start = sequence.end()
		case sequence.end() != p.Sequences[i-1].end():
			continue
		}
		plans = append(plans, smaller)
	}
	return plans
}

func (p Plan) withSmallerSequences() (plans []Plan) {
	for i, sequence := range p.Sequences {
		for _, shorter := range sequence.smaller() {
			smaller := p
			smaller.Sequences = replaced(p.Sequences, i, shorter)
			plans = append(plans, smaller)
		}
	}
	return plans
}

func (s Sequence) smaller() (sequences []Sequence) {
	// The last step stays, as it says where the sequence ends.
	for i, step := range s[:len(s)-1] {
		switch step.Action {
		case Wait, Restart, Compact, Defragment, MoveLeader, CatchUp, Revoke, Convert, MoveLog, ChangeDisk:
			sequences = append(sequences, without(s, i))
		case Add, AddLearner:
			if i+2 < len(s) {
				sequences = append(sequences, without(without(s, i), i))
			}
		default:
		}
	}
	for i, step := range s {
		if calmer := step; step.Then != nil {
			calmer.Then = nil
			sequences = append(sequences, replaced(s, i, calmer))
		}
		for step.Faults = range fewerFaults(step.Faults) {
			sequences = append(sequences, replaced(s, i, step))
		}
	}
	return sequences
}

// plainer turns off each option that is on, and that no step needs.
func (p Plan) plainer() (plans []Plan) {
	needs := func(action Action) bool {
		return slices.ContainsFunc(p.Steps(), func(s Step) bool { return s.Action == action })
	}
	for _, edit := range []func(*Plan){
		func(p *Plan) { p.OtherBackend = "" },
		func(p *Plan) { p.TLS = false },
		func(p *Plan) { p.Auth = p.Auth && needs(Revoke) },
		func(p *Plan) { p.ShortLog = p.ShortLog && needs(CatchUp) },
		func(p *Plan) { p.Flags = nil },
		func(p *Plan) {
			if !p.needsBackup() {
				p.Backup = nil
			}
		},
		func(p *Plan) { p.Load.Pinned = false },
		func(p *Plan) { p.Load.ShortLeases = false },
		func(p *Plan) { p.Load.Rewind = 0 },
	} {
		plainer := p
		if edit(&plainer); !reflect.DeepEqual(plainer, p) {
			plans = append(plans, plainer)
		}
	}
	return plans
}

// fewerFaults returns the faults without each in turn.
func fewerFaults(faults []Fault) iter.Seq[[]Fault] {
	return func(yield func([]Fault) bool) {
		for i := range faults {
			if !yield(without(faults, i)) {
				return
			}
		}
	}
}
