package config

import (
	"fmt"
	"strings"
)

const variablePrefix = "ETCD_"

// readFlags follows Go's flag syntax, as etcd does: one dash or two, and a switch
// takes a value only after "=".
func (l *loader) readFlags(args []string) (flags []assignment, wantsHelp bool, err error) {
	for i := 0; i < len(args); i++ {
		if args[i] == "--" && i == len(args)-1 {
			break
		}
		if !strings.HasPrefix(args[i], "-") || strings.Trim(args[i], "-") == "" {
			return nil, false, strayArgument(args[i], flags)
		}
		name, text, hasValue := strings.Cut(strings.TrimPrefix(args[i][1:], "-"), "=")
		if name == "h" || name == "help" {
			return nil, true, nil
		}
		s, known := l.spellings[name]
		switch {
		case !known || strings.Contains(name, "."):
			return nil, false, fmt.Errorf("unknown flag --%s%s; %w", name, suggest(name, l.spellingsUnder(""), "--"), ErrUsage)
		case hasValue:
		case s.value.isSwitch:
			text = "true"
		case i+1 == len(args) || strings.HasPrefix(args[i+1], "--"):
			return nil, false, fmt.Errorf("--%s needs a value; %w", name, ErrUsage)
		default:
			i++
			text = args[i]
		}
		flags = append(flags, assignment{setting: s, text: strings.TrimSpace(text), origin: "--" + name, isFlag: true})
	}
	return flags, false, nil
}

// strayArgument quotes the argument only if it comes first. After a flag it may
// be the second half of a secret.
func strayArgument(argument string, before []assignment) error {
	if len(before) == 0 {
		return fmt.Errorf("%q is neither a command nor a flag; %w", argument, ErrUsage)
	}
	previous := before[len(before)-1]
	if previous.setting.value.isSwitch {
		return fmt.Errorf("stray argument after %s; write %[1]s=true or %[1]s=false", previous.origin)
	}
	return fmt.Errorf("stray argument after the value of %s; quote a value that holds spaces", previous.origin)
}

func settingName(variableSuffix string) string {
	return strings.ReplaceAll(strings.ToLower(variableSuffix), "_", "-")
}

func (l *loader) readEnvironment(environ []string) []assignment {
	var variables []assignment
	for _, entry := range environ {
		variable, text, _ := strings.Cut(entry, "=")
		suffix, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours {
			continue
		}
		name := settingName(suffix)
		s, known := l.spellings[name]
		if !known || name == "version" {
			l.ignoreVariable(variable, suffix, text)
		} else if text = strings.TrimSpace(text); text != "" {
			variables = append(variables, assignment{setting: s, text: text, origin: variable})
		}
	}
	return variables
}

func (l *loader) variableNames() []string {
	var names []string
	for _, name := range l.spellingsUnder("") {
		if name != "version" {
			names = append(names, strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
		}
	}
	return names
}
