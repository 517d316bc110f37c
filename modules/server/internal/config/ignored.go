package config

import (
	"errors"
	"fmt"
	"slices"
)

// A requirement stands for something that the operator wrote and that has no effect,
// although it seems meant to protect the member or its data. It is harmless only if
// one of the settings that it may mean is given in another way.
type requirement struct {
	oneOf   []*setting
	failure error
}

func (l *loader) require(oneOf []*setting, format string, args ...any) {
	l.requirements = append(l.requirements, requirement{oneOf, fmt.Errorf(format, args...)})
}

// checkRequirements comes after all assignments have been applied.
func (l *loader) checkRequirements() {
	isGiven := func(s *setting) bool { return l.inEffect[s].origin != "" && !isOff(l.inEffect[s].text) }
	for _, r := range l.requirements {
		if !slices.ContainsFunc(r.oneOf, isGiven) {
			l.refuseToDrop(r.oneOf[0], r.failure)
		}
	}
}

// refuseToDrop stops the starts that would miss a protective setting.
func (l *loader) refuseToDrop(s *setting, failure error) {
	if !s.firstStart {
		l.failures = append(l.failures, failure)
		return
	}
	l.warn("%v", failure)
	l.firstStartFailure = errors.Join(l.firstStartFailure, failure)
}

// ignoreForeign deals with one of etcd's settings that Rung does not implement.
func (l *loader) ignoreForeign(a assignment) {
	f := a.setting.foreign
	if f.refused {
		if !isOff(a.text) {
			l.fail("%s is refused: %s", a.origin, f.reason)
		}
		return
	}
	l.warn("%s has no effect: %s", a.origin, f.reason)
	if len(f.meant) > 0 && !isOff(a.text) {
		var meant []*setting
		for _, name := range f.meant {
			meant = append(meant, l.spellings[name])
		}
		l.require(meant, "%s would protect nothing: %s", a.origin, f.reason)
	}
}

// ignoreVariable deals with a variable that is no setting. Kubernetes sets ETCD_PORT
// and the like for any service named etcd, and install scripts set ETCD_VERSION or
// ETCD_CERT_DIR, so only a very close name counts as a slip.
func (l *loader) ignoreVariable(variable, suffix, text string) {
	names := l.variableNames()
	hint := suggest(suffix, names, variablePrefix)
	l.warn("%s is not a setting, and is ignored%s", variable, hint)
	near := nearest(suffix, names)
	s := l.spellings[settingName(near)]
	if s != nil && s.protective && !isOff(text) && editDistance(fold(suffix), fold(near)) <= min(2, len(fold(suffix))/5) {
		l.require([]*setting{s}, "%s is not a setting%s; correct it or remove it", variable, hint)
	}
}

// replaceWithFile follows etcd, where a file replaces flags and variables. Rung's
// own flags still apply, and override the file.
func (l *loader) replaceWithFile(given []assignment, path string) []assignment {
	failuresBefore := len(l.failures)
	fromFile := l.expandGates(l.readFile(path))
	if len(l.failures) > failuresBefore {
		return fromFile
	}
	for _, a := range given {
		inFile, isInFile := l.last(fromFile, a.setting.name)
		s := a.setting
		asksForSomething := s.protective && a.text != "" && !sameValue(a, assignment{text: s.initial})
		switch {
		case s.name == "config-file":
		case s.own:
			fromFile = slices.DeleteFunc(fromFile, func(b assignment) bool { return b.setting == s })
			fromFile = append(fromFile, a)
		case s.name == "data-dir":
			l.outsideDataDir = a // see chooseDataDir
		case s.foreign != nil && len(s.foreign.meant) > 0:
			l.ignoreForeign(a)
		case asksForSomething && !isInFile:
			l.refuseToDrop(s, fmt.Errorf("%s would be ignored, because %s replaces flags and variables; move the setting into the file, or remove it", a.origin, path))
		case asksForSomething && !sameValue(a, inFile):
			l.refuseToDrop(s, fmt.Errorf("%s would be ignored, because %s has another value; make them equal, or remove one", a.origin, inFile.origin))
		default:
			l.warn("%s is ignored, because %s replaces flags and variables", a.origin, path)
		}
	}
	return fromFile
}
