package move

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

var (
	closes = Facts{Revision: 20, Compacted: 10, Closes: true}

	open, closing, closed = Safeguards{}, Safeguards{Key: "key"}, Safeguards{Key: "key", Closed: true}
)

func in(phase Phase, g Safeguards) State {
	return State{Phase: phase, Stamp: Stamp{5, 2}, Whole: true, Trailed: 7, Safeguards: g}
}

func (s State) after(f Facts, c *cmd) (State, error) { return s.Next(f, s.Command(c).GetMove()) }

func closeWith(key string) *cmd { return &cmd{Key: key, Op: &recordpb.MoveCommand_Close{Close: true}} }
func forget(key string) *cmd {
	return &cmd{Key: key, Op: new(recordpb.MoveCommand_ForgetKey)}
}
func promote(key string) *cmd { return &cmd{Key: key, Op: &recordpb.MoveCommand_Promote{Promote: 1}} }
func resume(at int64) *cmd    { return &cmd{Op: &recordpb.MoveCommand_Resume{Resume: at}} }
func cutOver() *cmd           { return &cmd{Op: &recordpb.MoveCommand_CutOver{CutOver: true}} }

func finishClosing() *cmd {
	return &cmd{Op: &recordpb.MoveCommand_Closed{Closed: &recordpb.MoveSource{ClusterId: 9, Index: 30}}}
}

func TestEachTransitionHasItsPhasesAndItsEffect(t *testing.T) {
	type phases = []Phase
	mayClose := phases{Following, Trailing, Detached, AwaitingRestore}
	abort := &cmd{Op: &recordpb.MoveCommand_Abort{Abort: true}}
	for name, c := range map[string]struct {
		command *cmd
		with    Safeguards
		from    phases
		effect  func(*State)
	}{
		"close":                  {closeWith("key"), open, mayClose, func(s *State) { s.Safeguards, s.Attempt = closing, 6 }},
		"close again":            {closeWith("key"), closed, mayClose[1:], func(s *State) { s.Safeguards, s.Attempt = closing, 6 }},
		"close with another key": {closeWith("other"), closing, nil, nil},
		"close without a key":    {closeWith(""), open, nil, nil},
		"finish closing":         {finishClosing(), closing, mayClose, func(s *State) { s.Safeguards, s.Source = closed, Source{9, 30} }},
		"finish no closing":      {finishClosing(), open, nil, nil},
		"forget the key":         {forget("key"), closed, phases{Seeding, Following, Diverged, Finalized}, func(s *State) { s.Safeguards = open }},
		"forget another key":     {forget("other"), closed, nil, nil},
		"cut over":               {cutOver(), closed, phases{Following}, func(s *State) { s.Phase, s.Attempt = CuttingOver, 6 }},
		"cut over while closing": {cutOver(), closing, nil, nil},
		"abort": {abort, closed, phases{Following, CuttingOver, Returning}, func(s *State) {
			switch s.Phase {
			case Following:
				s.Safeguards, s.Attempt = closing, 6
			case CuttingOver:
				s.Safeguards, s.Phase = closing, Following
			default:
				s.Phase = Trailing
			}
		}},
		"hand back": {&cmd{Op: &recordpb.MoveCommand_HandBack{HandBack: 20}}, closed, phases{Returning}, func(s *State) {
			s.Phase, s.Safeguards, s.Began, s.Final = Following, closing, 5, 20
		}},
		"abandon": {&cmd{Op: &recordpb.MoveCommand_Abandon{Abandon: 15}}, closed, phases{Trailing, Returning, Detached, AwaitingRestore}, func(s *State) {
			s.Phase, s.Safeguards, s.Trailed = Abandoned, closing, 15
		}},
		"reseed": {&cmd{Op: &recordpb.MoveCommand_Seed{Seed: true}}, open, phases{Diverged, Abandoned}, func(s *State) {
			s.Phase, s.Stamp, s.Discarded = Seeding, Stamp{6, 6}, 20
		}},
		"await a restore": {&cmd{Op: &recordpb.MoveCommand_AwaitRestore{AwaitRestore: true}}, closed, phases{Detached}, func(s *State) {
			s.Phase, s.Trailed = AwaitingRestore, 20
		}},
		"resume":                     {resume(10), closed, phases{Detached, AwaitingRestore}, func(s *State) { s.Phase, s.Stamp, s.Trailed = Trailing, Stamp{6, 6}, 10 }},
		"resume while closing":       {resume(10), closing, nil, nil},
		"resume a compacted history": {resume(9), closed, nil, nil},
		"promote": {promote("key"), open, phases{Seeding, Following, Diverged, Abandoned}, func(s *State) {
			s.Phase, s.Safeguards, s.Attempt, s.Final = Finalized, closing, 6, 20
		}},
		"promote after a closing": {promote("other"), closed, phases{Seeding, Following, Diverged, Abandoned}, func(s *State) {
			s.Phase, s.Safeguards, s.Attempt, s.Final = Finalized, closing, 6, 20
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for phase := Seeding; phase <= Abandoned; phase++ {
				s := in(phase, c.with)
				if _, err := s.Next(closes, Stamp{4, 2}.Command(c.command).GetMove()); !errors.Is(err, ErrOvertaken) {
					t.Errorf("in the phase %s a late command gives %v", phase, err)
				}
				got, err := s.after(closes, c.command)
				if !slices.Contains(c.from, phase) {
					if !errors.Is(err, ErrOvertaken) {
						t.Errorf("in the phase %s it gives %v", phase, err)
					}
				} else if c.effect(&s); err != nil || !reflect.DeepEqual(got, s) {
					t.Errorf("in the phase %s it gives %+v, %v; want %+v", phase, got, err, s)
				}
			}
		})
	}
}

// The released build applies these entries too, and has to reach the same states.
func TestAVersionThatDoesNotCloseGainsNoSafeguards(t *testing.T) {
	for name, c := range map[string]struct {
		command  *cmd
		from, to Phase
		stamp    Stamp
	}{
		"cut over": {cutOver(), Following, CuttingOver, Stamp{6, 2}},
		"promote":  {promote(""), Following, Finalized, Stamp{5, 2}},
		"reseed":   {&cmd{Op: &recordpb.MoveCommand_Seed{Seed: true}}, Diverged, Seeding, Stamp{6, 6}},
	} {
		if s, err := in(c.from, open).after(Facts{Revision: 20}, c.command); err != nil || s.Phase != c.to || s.Stamp != c.stamp || s.Safeguards != open {
			t.Errorf("%s gives %+v, %v", name, s, err)
		}
	}
}

func TestWhatEachPhaseOwesTheSource(t *testing.T) {
	for phase := Seeding; phase <= Abandoned; phase++ {
		with, without := in(phase, closing), in(phase, open)
		if with.OwesOpening() != slices.Contains([]Phase{Seeding, Following, Diverged}, phase) || with.OwesClosing() != (phase == Finalized) || with.Over() {
			t.Errorf("with a key, the phase %s owes an opening: %t, owes a closing: %t, and is over: %t", phase, with.OwesOpening(), with.OwesClosing(), with.Over())
		}
		if without.OwesOpening() || without.OwesClosing() || without.Over() != (phase == Finalized) {
			t.Errorf("without a key, the phase %s owes something, or is over: %t", phase, without.Over())
		}
	}
}
