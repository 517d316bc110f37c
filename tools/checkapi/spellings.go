package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
)

// The server takes many of etcd's flags and feature gates that its help does
// not list. This page is generated from its table of settings, and names them.
const settingsPage = "docs/configuration.md"

var (
	documentedFlag = regexp.MustCompile("`(--[a-z][a-z0-9-]*)`")
	documentedGate = regexp.MustCompile("gate `(\\w+)`")
)

// compareSpellings tries each flag and gate of the earlier page on both servers.
func compareSpellings(ctx context.Context, found *report, release string, earlier, current build) error {
	page, err := os.ReadFile(filepath.Join(earlier.source, settingsPage))
	if err != nil {
		return err
	}
	listed := surface{}
	if err := listed.readHelp(ctx, earlier.server(release)); err != nil {
		return err
	}
	var trials []trial
	for _, match := range documentedFlag.FindAllStringSubmatch(string(page), -1) {
		trials = append(trials, flagTrials(match[1])...)
	}
	for _, match := range documentedGate.FindAllStringSubmatch(string(page), -1) {
		gate := "--feature-gates=" + match[1]
		trials = append(trials, trial{item{commandFlag, "rung " + gate}, "switch", []string{gate + "=true", "--check-config"}})
	}

	before, err := try(ctx, earlier.server(release), trials, func(it item) bool { return listed[it] == "" })
	if err != nil {
		return err
	}
	after, err := try(ctx, current.server(release), trials, func(it item) bool { return before[it] != "" })
	if err != nil {
		return err
	}
	found.diff(release, before, after)
	return nil
}

// trial is a command line that succeeds if an item fits a description.
type trial struct {
	item        item
	description string
	args        []string
}

// flagTrials rely on the server's reading --help only after the flags before it.
func flagTrials(spelling string) []trial {
	it := item{commandFlag, "rung " + spelling}
	return []trial{
		{it, "value", []string{spelling, "x", "--help"}},
		{it, "switch", []string{spelling, "--help"}},
	}
}

// try describes each wanted item by the first of its trials that succeeds.
func try(ctx context.Context, server string, trials []trial, wanted func(item) bool) (surface, error) {
	offered := surface{}
	for _, t := range trials {
		if offered[t.item] != "" || !wanted(t.item) {
			continue
		}
		_, succeeded, err := execute(ctx, server, append(privateFlags(), t.args...)...)
		if err != nil {
			return nil, err
		}
		if succeeded {
			offered[t.item] = t.description
		}
	}
	return offered, nil
}
