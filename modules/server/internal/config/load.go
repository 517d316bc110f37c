package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// ErrUsage marks a command line that cannot be parsed. As in etcd, its exit
// status is 2, and that of any other bad setting is 1.
var ErrUsage = errors.New("see `rung --help`")

// Action is what the command line asks for.
type Action int

// The actions. Only Serve and Check come with a Config.
const (
	Serve Action = iota
	Check
	ShowVersion
	ShowHelp
)

// An Invocation is the outcome of reading all settings.
type Invocation struct {
	Action Action
	Config Config
	// Warnings name what was ignored or is unwise, for the caller to log.
	Warnings []string
	// Settings is, for Check, the settings in effect as YAML, without secrets.
	Settings string
}

// An assignment is a setting's value as one source gave it.
type assignment struct {
	setting        *setting
	text           string
	origin         string // such as "--name", "ETCD_NAME" or "rung.yaml:3: name"
	isFlag, inFile bool
}

type loader struct {
	draft
	has       func(version.Feature) bool
	settings  []setting
	spellings map[string]*setting
	// inEffect holds what was applied to each setting. A default has no origin.
	inEffect map[*setting]assignment
	// outsideDataDir is a --data-dir beside a file.
	outsideDataDir assignment
	requirements   []requirement
	warnings       []string
	failures       []error
}

// gates is the row of --feature-gates, whose value is a list of assignments.
var gates = setting{name: "feature-gates", value: value{isList: true}}

func newLoader(has func(version.Feature) bool) *loader {
	l := &loader{has: has, spellings: map[string]*setting{gates.name: &gates}, inEffect: map[*setting]assignment{}}
	for _, section := range l.table() {
		l.settings = append(l.settings, section.settings...)
	}
	for i := range foreignFlags {
		l.settings = append(l.settings, foreignFlags[i].settings()...)
	}
	for i := range l.settings {
		s := &l.settings[i]
		l.spellings[s.name] = s
		for _, alias := range s.aliases {
			l.spellings[alias] = s
		}
		if s.initial != "" {
			l.apply(assignment{setting: s, text: s.initial})
		}
	}
	return l
}

// Load reads the command line (without the program's name), the environment (as
// from os.Environ) and the file that either names. has says which features the
// binary's release has. The error lists every fault found, one to a line.
func Load(args, environ []string, has func(version.Feature) bool) (Invocation, error) {
	l := newLoader(has)
	flags, wantsHelp, err := l.readFlags(args)
	if err != nil {
		return Invocation{}, err
	}
	if wantsHelp {
		return Invocation{Action: ShowHelp}, nil
	}
	if a, ok := l.last(flags, "version"); ok && !isOff(a.text) {
		return Invocation{Action: ShowVersion}, nil
	}
	if flags = l.expandGates(flags); len(l.failures) > 0 {
		return Invocation{}, fmt.Errorf("%w; %w", errors.Join(l.failures...), ErrUsage)
	}

	given := slices.Concat(l.expandGates(l.readEnvironment(environ)), flags)
	if file, ok := l.last(given, "config-file"); ok && file.text != "" {
		given = l.replaceWithFile(given, file.text)
	}
	l.applyAll(given)
	l.checkRequirements()
	if len(l.failures) == 0 {
		l.derive()
		l.validate()
	}
	if len(l.failures) > 0 {
		return Invocation{}, errors.Join(l.failures...)
	}
	l.deriveEtcd(given, environ)
	invocation := Invocation{Config: l.Config, Warnings: l.warnings}
	if l.checkConfig {
		invocation.Action = Check
		invocation.Settings, err = l.describe()
	}
	return invocation, err
}

func (l *loader) warn(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

func (l *loader) fail(format string, args ...any) {
	l.failures = append(l.failures, fmt.Errorf(format, args...))
}

func (l *loader) last(assignments []assignment, name string) (assignment, bool) {
	for _, a := range slices.Backward(assignments) {
		if a.setting == l.spellings[name] {
			return a, true
		}
	}
	return assignment{}, false
}

// expandGates replaces each list of feature gates with an assignment per gate.
func (l *loader) expandGates(assignments []assignment) []assignment {
	var expanded []assignment
	for _, a := range assignments {
		if a.setting != &gates {
			expanded = append(expanded, a)
			continue
		}
		for _, pair := range splitList(a.text) {
			name, state, _ := strings.Cut(pair, "=")
			name, state = strings.TrimSpace(name), strings.TrimSpace(state)
			gate, known := l.spellings[gatePrefix+name]
			if !known {
				l.fail("%s: unknown feature gate %q%s", a.origin, name, suggest(name, l.spellingsUnder(gatePrefix), ""))
			} else if _, err := parseBool(state); err != nil {
				l.fail("%s: write %s=true or %[2]s=false", a.origin, name)
			} else {
				expanded = append(expanded, assignment{setting: gate, text: state, origin: a.origin + " " + name, isFlag: a.isFlag})
			}
		}
	}
	return expanded
}

// applyAll lets the last repeat of a flag win. Any other two assignments to one
// setting must agree.
func (l *loader) applyAll(assignments []assignment) {
	applied := map[*setting]assignment{}
	for _, a := range slices.Backward(assignments) {
		later, repeated := applied[a.setting]
		if !repeated {
			applied[a.setting] = a
			continue
		}
		overridden := a.isFlag && a.origin == later.origin
		if !overridden && a.setting.foreign == nil && !sameValue(a, later) {
			l.fail("%s and %s give different values for one setting; remove one of them", a.origin, later.origin)
		}
	}
	for _, a := range assignments {
		if applied[a.setting] == a {
			delete(applied, a.setting)
			l.apply(a)
		}
	}
}

func sameValue(a, b assignment) bool {
	if a.setting.value.isSwitch {
		first, errFirst := parseBool(a.text)
		second, errSecond := parseBool(b.text)
		return errFirst == nil && errSecond == nil && first == second
	}
	if a.setting.value.isList {
		return slices.Equal(splitList(a.text), splitList(b.text))
	}
	return a.text == b.text
}

func (l *loader) apply(a assignment) {
	s := a.setting
	switch {
	case s.foreign != nil:
		l.ignoreForeign(a)
	case s.needs != "" && !l.has(s.needs) && s.replacement == "":
		needed, _ := release.All().Since(s.needs)
		if a.isFlag {
			l.fail("%s needs release %s or later; %w", a.origin, needed, ErrUsage)
		} else {
			l.warn("%s has no effect: it needs release %s or later", a.origin, needed)
		}
	case s.needs != "" && !l.has(s.needs):
		// etcd too stops only for a flag, not for a leftover variable or key.
		if a.isFlag {
			l.fail("%s was removed in release 3.5; use %s, or %w", a.origin, s.replacement, ErrUsage)
		} else {
			l.warn("%s has no effect: it was removed in release 3.5; use %s", a.origin, s.replacement)
		}
	case a.text == "" && !s.value.isList && !s.value.isSwitch:
		// An empty value, as a template leaves it, keeps the default.
	case s.value.zeroIsDefault && (a.text == "0" || a.text == "0s"):
	case strings.ContainsAny(a.text, "“”‘’«»„"):
		l.fail("%s: the value has typographic quotes; use plain ones, or none", a.origin)
	default:
		var adjusted adjustment
		switch err := s.value.set(a.text); {
		case errors.As(err, &adjusted):
			l.warn("%s: %v", a.origin, err)
			a.text = adjusted.taken
			l.inEffect[s] = a
		case errors.Is(err, errNoUnit) && a.inFile && !s.protective: // where etcd takes it
			l.warn("%s is ignored: %v", a.origin, err)
		case err != nil:
			l.fail("%s: %w", a.origin, err)
		default:
			l.inEffect[s] = a
		}
	}
}
