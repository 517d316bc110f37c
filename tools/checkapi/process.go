package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// patience is far above any program's time, even on a crowded machine.
const patience = 2 * time.Minute

// A server listens on sockets of these names in its working directory.
const (
	clientSocket  = "client:0"
	peerSocket    = "peer:0"
	metricsSocket = "metrics:0"
)

// privateFlags keep a server away from every port of the machine.
func privateFlags() []string {
	return []string{
		"--listen-client-urls=unix://" + clientSocket,
		"--listen-peer-urls=unix://" + peerSocket,
		"--listen-metrics-urls=unix://" + metricsSocket,
	}
}

// prepare returns a command with an empty working directory of its own, and
// none of the variables that would configure it. The caller removes cmd.Dir.
func prepare(ctx context.Context, program string, args ...string) (cmd *exec.Cmd, err error) {
	cmd = exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{}
	cmd.Dir, err = os.MkdirTemp("", "checkapi-")
	return cmd, err
}

// execute runs a program to its end. A non-zero status is not an error.
func execute(ctx context.Context, program string, args ...string) (output string, succeeded bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd, err := prepare(ctx, program, args...)
	if err != nil {
		return "", false, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(cmd.Dir)) }()
	text, err := cmd.CombinedOutput()
	if err != nil && (cmd.ProcessState == nil || !cmd.ProcessState.Exited()) {
		return "", false, fmt.Errorf("running %s: %w", cmd, err)
	}
	return string(text), err == nil, nil
}
