package version

import "github.com/rungkv/rung/modules/core/consensus"

// Duty is the earlier name of [Step].
//
// Deprecated: Use [Step].
type Duty = Step

// Standing is the earlier name of [Progress].
//
// Deprecated: Use [Progress].
type Standing = Progress

// Rest is the earlier name of [Wait].
//
// Deprecated: Use [Wait].
const Rest = Wait

// Duty is the earlier name of [State.NextStep].
//
// Deprecated: Use [State.NextStep].
func (s State) Duty(l Local) Step { return s.NextStep(l) }

// Standing is the earlier name of [State.Progress].
//
// Deprecated: Use [State.Progress].
func (s State) Standing(l Local) Progress { return s.Progress(l) }

// Found is the earlier name of [Bootstrap].
//
// Deprecated: Use [Bootstrap].
func Found(members ...consensus.ID) State { return Bootstrap(members...) }
