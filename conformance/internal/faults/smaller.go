package faults

import (
	"iter"
	"slices"

	"github.com/rungkv/rung/internal/cluster"
)

// Smaller returns the valid plans that have one sequence, step or fault less, the largest cuts first.
func (p Plan) Smaller() iter.Seq[Plan] {
	if p.Move != nil {
		return p.withSmallerMoves
	}
	return slices.Values(slices.Concat(p.withFewerSequences(), p.withSmallerSequences()))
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
	for i, step := range s {
		for step.Faults = range fewerFaults(step.Faults) {
			sequences = append(sequences, replaced(s, i, step))
		}
	}
	return sequences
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
