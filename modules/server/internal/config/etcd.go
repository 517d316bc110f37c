package config

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/internal/release"
)

const etcdBinary = "etcd-binary"

// Etcd is what the operator's settings say about the etcd that a member replaces in place.
type Etcd struct {
	// Binary is empty to use the etcd that is installed with Rung.
	Binary string
	// Settings are those that the operator gave, from whichever source counts, without Rung's own.
	Settings []EtcdSetting
	// Environ is the member's environment, without the variables that are settings.
	Environ []string

	binaryIsFlag bool
}

// An EtcdSetting is one of etcd's settings in the form of a flag.
type EtcdSetting struct {
	// Name is the one in Rung's table, and Value is as etcd's flag takes it.
	Name, Value string
	// Spellings are what the series of etcd put before the value, such as
	// "--experimental-initial-corrupt-check=" and "--feature-gates=InitialCorruptCheck=".
	Spellings []string
	// Protective says that it is unsafe to run without the setting.
	Protective bool
}

// Two things that the table does not say of the flags that Rung itself ignores.
var (
	foreignGates = map[string]string{
		"SetMemberLocalAddr":           experimental + "set-member-localaddr",
		"StopGRPCServiceOnDefrag":      experimental + "stop-grpc-service-on-defrag",
		"TxnModeWriteWithSharedBuffer": experimental + "txn-mode-write-with-shared-buffer",
		"LeaseCheckpointPersist":       experimental + "enable-lease-checkpoint-persist",
	}
	foreignTimes = []string{"backend-batch-interval", "compaction-sleep-interval", "downgrade-check-time", "raft-read-timeout", "raft-write-timeout"}
)

func (d *draft) etcdBinarySetting() setting {
	return setting{
		name: etcdBinary, own: true, needs: release.InPlace, value: text(&d.Etcd.Binary),
		help: "The etcd to run on a data directory of etcd's, from release 3.7.200. Default: the one of its series that is installed with Rung.",
	}
}

// deriveEtcd takes the assignments that count: with a file, those are the file's.
func (l *loader) deriveEtcd(given []assignment, environ []string) {
	l.Etcd.binaryIsFlag = l.inEffect[l.spellings[etcdBinary]].isFlag
	for i := range l.settings {
		s := &l.settings[i]
		a, _ := l.last(given, s.name)
		if spellings := s.etcdSpellings(); a.text != "" && !s.own && s.needs == "" && len(spellings) > 0 {
			l.Etcd.Settings = append(l.Etcd.Settings, EtcdSetting{Name: s.name, Value: s.etcdValue(a.text), Spellings: spellings, Protective: s.protective})
		}
	}
	for _, entry := range environ {
		variable, _, _ := strings.Cut(entry, "=")
		if suffix, ours := strings.CutPrefix(variable, variablePrefix); !ours || l.spellings[settingName(suffix)] == nil {
			l.Etcd.Environ = append(l.Etcd.Environ, entry)
		}
	}
}

// etcdSpellings puts a feature gate first, since etcd 3.6 refuses an older flag beside a
// gate that covers it, such as AllAlpha.
func (s *setting) etcdSpellings() (spellings []string) {
	names := append([]string{s.name}, s.aliases...)
	for gate, flag := range foreignGates {
		if s.name == flag || s.name == gatePrefix+gate {
			names = []string{flag, gatePrefix + gate}
		}
	}
	for _, name := range names {
		if gate, isGate := strings.CutPrefix(name, gatePrefix); isGate {
			spellings = slices.Insert(spellings, 0, "--"+gates.name+"="+gate+"=")
		} else if !strings.Contains(name, ".") {
			spellings = append(spellings, "--"+name+"=")
		}
	}
	return spellings
}

// etcdValue rewrites the forms that only a file, or only Rung, allows. Other text is left for etcd to judge.
func (s *setting) etcdValue(text string) string {
	number, notNumber := parseSize(text)
	length, notTime := time.ParseDuration(text)
	switch kind := s.value.kind; {
	case s.value.isSwitch || strings.HasPrefix(s.name, gatePrefix):
		if on, err := parseBool(text); err == nil {
			return strconv.FormatBool(on)
		}
	case s.value.isList:
		return strings.Join(splitList(text), ",")
	case notNumber == nil && (kind == "time" || slices.Contains(foreignTimes, s.name)):
		return time.Duration(number).String()
	case notNumber == nil && kind != "text":
		return strconv.FormatInt(number, 10)
	case notTime == nil && kind == "milliseconds":
		return strconv.FormatInt(length.Milliseconds(), 10)
	case notTime == nil && kind == "seconds":
		return strconv.FormatInt(int64(length/time.Second), 10)
	case strings.Contains(kind, "|"): // a choice
		return strings.ToLower(text)
	}
	return text
}
