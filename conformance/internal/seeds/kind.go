package seeds

import (
	"regexp"
	"strings"
)

var (
	// stepPrefix says where in its plan a failure came.
	stepPrefix = regexp.MustCompile(`^step \d+, [^:]*: `)
	// values differ between two runs that fail for one reason.
	values = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\[.*\]|\{.*\}|[\w./:-]*\d[\w./µ-]*`)
	lists  = regexp.MustCompile(`_(?:(?:,| and|,? )+_)+`)
)

// kindWords is how much of a failure tells its kind. Later words tend to be details.
const kindWords = 14

// Kind returns the opening words of the failure without their values. Failures of one
// kind are taken to have one cause.
func (o Outcome) Kind() string {
	line := stepPrefix.ReplaceAllString(o.Headline(), "")
	words := strings.Fields(lists.ReplaceAllString(values.ReplaceAllString(line, "_"), "_"))
	return strings.Join(words[:min(len(words), kindWords)], " ")
}

// Headline returns the first line of the failure, and the next if the first announces it.
func (o Outcome) Headline() string {
	first, rest, _ := strings.Cut(o.Failure, "\n")
	if strings.HasSuffix(first, ":") {
		second, _, _ := strings.Cut(rest, "\n")
		return first + " " + strings.TrimSpace(second)
	}
	return first
}
