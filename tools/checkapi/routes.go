package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// composedPaths are those that the server puts together from parts, so that no
// string in its source holds them.
var composedPaths = strings.Fields(`
	/v3/lock/lock /v3/lock/unlock
	/v3/election/campaign /v3/election/proclaim /v3/election/leader /v3/election/resign /v3/election/observe
	/livez/serializable_read
	/readyz/data_corruption /readyz/serializable_read /readyz/linearizable_read /readyz/non_learner /readyz/serving
	/rung/join/version /rung/join/members /rung/join/admit /rung/join/snapshot
	/debug/pprof/heap`)

var pathLiteral = regexp.MustCompile(`"(/[a-z][a-z0-9/_-]*)"`)

// candidatePaths lists what may be a route of a build: every path in the source
// of its server, and of the version of etcd's API that it uses.
func candidatePaths(ctx context.Context, b build) ([]string, error) {
	server := filepath.Join(b.source, "modules", "server")
	list := exec.CommandContext(ctx, "go", "list", "-f", "{{.Dir}}", "go.etcd.io/etcd/api/v3/etcdserverpb")
	list.Dir = server
	etcdAPI, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("running %s in %s: %w", list, server, err)
	}
	paths := slices.Clone(composedPaths)
	for _, dir := range []string{server, strings.TrimSpace(string(etcdAPI))} {
		err := filepath.WalkDir(dir, func(file string, _ fs.DirEntry, err error) error {
			isSource := strings.HasSuffix(file, ".go") || strings.HasSuffix(file, ".proto")
			if err != nil || !isSource || strings.HasSuffix(file, "_test.go") {
				return err
			}
			text, err := os.ReadFile(file)
			for _, match := range pathLiteral.FindAllSubmatch(text, -1) {
				paths = append(paths, string(match[1]))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	for _, path := range paths {
		if rest, ok := strings.CutPrefix(path, "/v3/"); ok {
			paths = append(paths, "/v3beta/"+rest)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

// compareRoutes starts each server as a cluster of one, and asks for every path.
func compareRoutes(ctx context.Context, found *report, release string, paths []string, earlier, current string) error {
	before, err := routesOf(ctx, earlier, paths)
	if err != nil {
		return err
	}
	after, err := routesOf(ctx, current, paths)
	if err != nil {
		return err
	}
	found.diff(release, before, after)
	return nil
}

func routesOf(ctx context.Context, server string, paths []string) (routes surface, err error) {
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	cmd, err := prepare(ctx, server, append(privateFlags(), "--enable-pprof")...)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(cmd.Dir)) }()
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		defer stop()
		_ = cmd.Wait() // It is killed, and the log tells of any other end.
	}()
	routes, err = askAll(ctx, cmd.Dir, paths)
	stop()
	<-exited
	if err != nil {
		return nil, fmt.Errorf("asking %s for its routes: %w\n%s", server, err, &log)
	}
	return routes, nil
}

func askAll(ctx context.Context, dir string, paths []string) (surface, error) {
	if err := awaitReady(ctx, filepath.Join(dir, clientSocket)); err != nil {
		return nil, err
	}
	routes := surface{}
	for _, socket := range []string{clientSocket, peerSocket, metricsSocket} {
		port, _, _ := strings.Cut(socket, ":")
		for _, path := range paths {
			description, err := describeRoute(ctx, filepath.Join(dir, socket), path)
			if err != nil {
				return nil, err
			}
			if description != "" {
				routes[item{route, fmt.Sprintf("%s on the %s port", path, port)}] = description
			}
		}
	}
	return routes, nil
}

// awaitReady also ends if /readyz is gone, which the comparison then reports.
func awaitReady(ctx context.Context, socket string) error {
	for {
		response, err := ask(ctx, socket, http.MethodGet, "/readyz")
		if err == nil && response.StatusCode != http.StatusServiceUnavailable {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(errors.New("the server did not become ready"), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// describeRoute gives the first method that a path takes, and the status and
// type of its answer. It returns "" for a path that is not served.
func describeRoute(ctx context.Context, socket, path string) (string, error) {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut} {
		response, err := ask(ctx, socket, method, path)
		if err != nil {
			return "", err
		}
		switch response.StatusCode {
		case http.StatusNotFound:
			return "", nil
		case http.StatusMethodNotAllowed, http.StatusNotImplemented:
		default:
			mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
			return fmt.Sprintf("%s gives %d %s", method, response.StatusCode, mediaType), nil
		}
	}
	return "", nil
}

// ask returns the head of an answer. The body that it sends is not JSON, so no
// call is carried out, and a profile lasts one second instead of thirty.
func ask(ctx context.Context, socket, method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path+"?seconds=1", strings.NewReader("!"))
	if err != nil {
		return nil, err
	}
	if method == http.MethodGet {
		request.Body, request.ContentLength = nil, 0
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	return response, response.Body.Close()
}
