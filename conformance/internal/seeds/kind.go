package seeds

import (
	"regexp"
	"strings"
)

var (
	// stepPrefix says where in its plan a failure came.
	stepPrefix = regexp.MustCompile(`^step \d+[, ][^:]*: `)
	// lastWords are those of a member that has exited. They say more than a wait that it ended.
	lastWords = regexp.MustCompile(`(?s)exited unasked.*?\n\s*(rung: [^\n]*)`)
	// values differ between two runs that fail for one reason.
	values = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\[.*\]|\{.*\}|[\w./:-]*\d[\w./µ-]*`)
	lists  = regexp.MustCompile(`_(?:(?:,| and|,? )+_)+`)
)

// kindWords is how much of a failure tells its kind. Later words tend to be details.
const kindWords = 16

// Kind returns the opening words of the failure without their values. Failures of one
// kind are taken to have one cause.
func (o Outcome) Kind() string {
	line, _ := o.opening()
	line = stepPrefix.ReplaceAllString(line, "")
	words := strings.Fields(lists.ReplaceAllString(values.ReplaceAllString(line, "_"), "_"))
	return strings.Join(words[:min(len(words), kindWords)], " ")
}

// Headline returns the failure in one line, with the first case if it lists several.
func (o Outcome) Headline() string {
	line, rest := o.opening()
	if strings.HasSuffix(line, ":") {
		next, _, _ := strings.Cut(rest, "\n")
		return line + " " + strings.TrimSpace(next)
	}
	return line
}

func (o Outcome) opening() (line, rest string) {
	if found := lastWords.FindStringSubmatch(o.Failure); found != nil {
		return "a member exited with " + found[1], ""
	}
	line, rest, _ = strings.Cut(o.Failure, "\n")
	return line, rest
}
