package config

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// describe lists the settings in effect as a configuration file would hold them, each
// with where it came from. It leaves out those that have no value.
func (l *loader) describe() (string, error) {
	derived := l.derivedValues()
	all := yaml.Node{Kind: yaml.MappingNode}
	for i := range l.settings {
		s := &l.settings[i]
		a := l.inEffect[s]
		text, origin := a.text, cmp.Or(a.origin, "default")
		if value, ok := derived[s.name]; ok && !sameValue(assignment{setting: s, text: value}, a) {
			text, origin = value, cmp.Or(a.origin, "derived")
		}
		if text == "" || s.name == "config-file" || s.name == "check-config" || s.name == "version" {
			continue
		}
		// An address with an @ is hidden, because a password may precede that.
		if s.secret || s.name == "discovery-endpoints" && strings.Contains(text, "@") {
			text = "(hidden)"
		}
		if s.value.isList {
			text = strings.Join(splitList(text), ",")
		}
		all.Content = append(all.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: s.name},
			&yaml.Node{Kind: yaml.ScalarNode, Value: text, LineComment: strings.Join(strings.Fields(origin), " ")})
	}
	described, err := yaml.Marshal(&all)
	return string(described), err
}

// derivedValues holds the settings whose value may follow from others.
func (l *loader) derivedValues() map[string]string {
	values := map[string]string{
		"data-dir":                    l.DataDir,
		"advertise-client-urls":       strings.Join(l.AdvertiseClientURLs.Strings(), ","),
		"initial-advertise-peer-urls": strings.Join(l.AdvertisePeerURLs.Strings(), ","),
	}
	if l.PeerTLS.TrustedCAFile != "" {
		values["peer-client-cert-auth"] = "true"
	}
	if l.debug {
		values["log-level"] = "debug"
	}
	if !l.Discovery.Enabled() {
		values["initial-cluster"] = strings.Join(l.InitialPairs(), ",")
	}
	return values
}
