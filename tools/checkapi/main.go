// Checkapi fails if the working tree has lost or changed something that an
// earlier commit offered: a Go name of the product or of the docs, a command, a flag
// or an HTTP route. Additions pass. "make check-api" builds both sides and runs it.
//
// Nothing is compared with a stored copy. Go names come from the two source
// trees, and all else from what the two builds' programs answer.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

//go:embed accepted.txt
var acceptedFile string

// build is a source tree, and the programs that were built from it. Its paths
// are absolute.
type build struct {
	source string
	// servers holds 3.4/rung and so on.
	servers string
	rungctl string
}

// builtIn describes a tree whose servers are in the given folder of bin.
func builtIn(source, servers string) (build, error) {
	source, err := filepath.Abs(source)
	bin := filepath.Join(source, "bin")
	return build{source: source, servers: filepath.Join(bin, servers), rungctl: filepath.Join(bin, "rungctl")}, err
}

func (b build) server(release string) string { return filepath.Join(b.servers, release, "rung") }

// releases lists the folders of servers, oldest first. There is at least one.
func (b build) releases() ([]string, error) {
	entries, err := os.ReadDir(b.servers)
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("%s holds no server", b.servers)
	}
	var releases []string
	for _, entry := range entries {
		releases = append(releases, entry.Name())
	}
	return releases, err
}

func main() {
	earlier := flag.String("earlier", "", "the earlier commit's tree, after \"make releases rungctl\"")
	current := flag.String("current", ".", "the working tree, after \"make test-binaries\"")
	flag.Parse()
	if err := run(context.Background(), *earlier, *current); err != nil {
		fmt.Fprintln(os.Stderr, "checkapi:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, earlierTree, currentTree string) error {
	if earlierTree == "" {
		return errors.New("-earlier is needed; run \"make check-api\"")
	}
	earlier, err := builtIn(earlierTree, "releases")
	if err != nil {
		return err
	}
	current, err := builtIn(currentTree, "test")
	if err != nil {
		return err
	}
	found, err := compare(ctx, earlier, current)
	if err != nil {
		return err
	}
	fmt.Printf("Compared %d Go packages, %d commands, %d flags and %d routes.\n",
		found.count(goPackage), found.count(command), found.count(commandFlag), found.count(route))
	return judge(found.breaks, acceptedFile)
}

// compare makes every comparison.
func compare(ctx context.Context, earlier, current build) (*report, error) {
	releases, err := earlier.releases()
	if err != nil {
		return nil, err
	}
	candidates, err := candidatePaths(ctx, earlier)
	if err != nil {
		return nil, err
	}
	found := newReport()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return compareNames(ctx, found, earlier, current) })
	group.Go(func() error { return compareHelp(ctx, found, "", earlier.rungctl, current.rungctl) })
	group.Go(func() error { return compareSpellings(ctx, found, releases[len(releases)-1], earlier, current) })
	for _, release := range releases {
		before, after := earlier.server(release), current.server(release)
		group.Go(func() error { return compareHelp(ctx, found, release, before, after) })
		group.Go(func() error { return compareRoutes(ctx, found, release, candidates, before, after) })
	}
	return found, group.Wait()
}

// judge fails on a break that is not accepted, and on an accepted one that has
// not happened, so that the list of them cannot outlive its reasons.
func judge(breaks map[string][]string, acceptedFile string) error {
	var accepted, faults []string
	for line := range strings.Lines(acceptedFile) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			accepted = append(accepted, line)
		}
	}
	for _, text := range slices.Sorted(maps.Keys(breaks)) {
		if slices.Contains(accepted, text) {
			continue
		}
		if releases := slices.Sorted(slices.Values(breaks[text])); len(releases) > 0 {
			text += "\n\t\tin release " + strings.Join(releases, ", ")
		}
		faults = append(faults, text)
	}
	for _, text := range accepted {
		if _, happened := breaks[text]; !happened {
			faults = append(faults, "tools/checkapi/accepted.txt lists a change that was not found: "+text)
		}
	}
	if len(faults) > 0 {
		return fmt.Errorf("the working tree differs from what users have:\n\t%s", strings.Join(faults, "\n\t"))
	}
	return nil
}
