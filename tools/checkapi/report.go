package main

import (
	"fmt"
	"sync"
)

// kind is a sort of thing that users rely on.
type kind string

const (
	goPackage   kind = "package"
	command     kind = "command"
	commandFlag kind = "flag"
	route       kind = "route"
)

// item is one such thing, as in flag "rungctl rollout --to".
type item struct {
	kind kind
	name string
}

// surface describes each item that a program offers. An item has changed if its
// description has.
type surface map[item]string

// report gathers the results of comparisons that run side by side.
type report struct {
	mu       sync.Mutex
	compared map[item]bool
	// breaks gives the releases that have each break. It lists none for a break
	// that is not a server's.
	breaks map[string][]string
}

func newReport() *report {
	return &report{compared: map[item]bool{}, breaks: map[string][]string{}}
}

// add records that an item was compared, and what is wrong with it.
func (r *report) add(release string, it item, faults ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.compared[it] = true
	for _, fault := range faults {
		text := fmt.Sprintf("%s %s: %s", it.kind, it.name, fault)
		releases := r.breaks[text]
		if release != "" {
			releases = append(releases, release)
		}
		r.breaks[text] = releases
	}
}

// diff requires every item of before in after.
func (r *report) diff(release string, before, after surface) {
	for it, was := range before {
		switch now, present := after[it]; {
		case !present:
			r.add(release, it, "removed")
		case now != was:
			r.add(release, it, fmt.Sprintf("changed from [%s] to [%s]", was, now))
		default:
			r.add(release, it)
		}
	}
}

func (r *report) count(k kind) (n int) {
	for it := range r.compared {
		if it.kind == k {
			n++
		}
	}
	return n
}
