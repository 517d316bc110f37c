package config

import (
	"slices"
	"strings"
)

// spellingsUnder returns the names directly under prefix, in order.
func (l *loader) spellingsUnder(prefix string) []string {
	var names []string
	for spelling := range l.spellings {
		if name, ok := strings.CutPrefix(spelling, prefix); ok && !strings.Contains(name, ".") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

var dropSeparators = strings.NewReplacer("-", "", "_", "", " ", "")

func fold(name string) string { return dropSeparators.Replace(strings.ToLower(name)) }

const longestName = 80

// nearest returns the name of which typed is most likely a misspelling, if any.
func nearest(typed string, names []string) (best string) {
	if len(typed) > longestName {
		return ""
	}
	typed = fold(typed)
	bestDistance := min(2+len(typed)/6, (len(typed)+2)/2) + 1
	for _, name := range names {
		if distance := editDistance(typed, fold(name)); distance < bestDistance {
			best, bestDistance = name, distance
		}
	}
	return best
}

// suggest returns " (did you mean X?)" for the closest name, if one is close.
func suggest(typed string, names []string, prefix string) string {
	best := nearest(typed, names)
	if best == "" { // perhaps a word was left out
		const shortestPart = 6
		typed = fold(typed)
		i := slices.IndexFunc(names, func(name string) bool { return strings.Contains(fold(name), typed) })
		if i < 0 || len(typed) < shortestPart {
			return ""
		}
		best = names[i]
	}
	return " (did you mean " + prefix + best + "?)"
}

// editDistance is Levenshtein's, over bytes.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
