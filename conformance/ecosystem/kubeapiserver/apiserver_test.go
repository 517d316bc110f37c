package kubeapiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

const configMaps = "/api/v1/namespaces/default/configmaps"

// object is as much of an object, or of a list of them, as the tests need.
type object struct {
	Metadata metadata          `json:"metadata"`
	Items    []object          `json:"items,omitempty"`
	Data     map[string]string `json:"data,omitempty"`
	Spec     map[string]any    `json:"spec,omitempty"`
	// Message is set in a failure.
	Message string `json:"message,omitempty"`
}

type metadata struct {
	Name            string `json:"name,omitempty"`
	ResourceVersion string `json:"resourceVersion,omitempty"`
	Continue        string `json:"continue,omitempty"`
}

// apiServer is a running kube-apiserver.
type apiServer struct {
	url     string
	client  *http.Client
	process *cluster.Process
}

func startAPIServer(ctx context.Context, t *testing.T, program string, c *cluster.Cluster) *apiServer {
	authority, address := c.Authority(), rig.FreeAddress(t)
	own, err := authority.Issue("kube-apiserver")
	require.NoError(t, err)
	admin, err := authority.Issue("admin")
	require.NoError(t, err)
	process, err := c.StartTool(cluster.Command{Path: program, Args: []string{
		"--etcd-servers=" + strings.Join(c.Endpoints(), ","),
		"--etcd-cafile=" + authority.CertFile,
		"--etcd-certfile=" + own.CertFile,
		"--etcd-keyfile=" + own.KeyFile,
		"--bind-address=" + address.IP.String(),
		"--advertise-address=" + address.IP.String(),
		"--secure-port=" + strconv.Itoa(address.Port),
		// A loopback address cannot be a Service's endpoint.
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=192.0.2.0/24",
		"--tls-cert-file=" + own.CertFile,
		"--tls-private-key-file=" + own.KeyFile,
		"--client-ca-file=" + authority.CertFile,
		"--service-account-issuer=https://localhost",
		"--service-account-key-file=" + own.CertFile,
		"--service-account-signing-key-file=" + own.KeyFile,
	}})
	require.NoError(t, err)
	s := &apiServer{process: process, url: "https://" + address.String(), client: &http.Client{Transport: &http.Transport{TLSClientConfig: authority.ClientTLS(admin)}}}
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		if t.Failed() {
			rig.PrintLogs(t, filepath.Join(c.Dir(), "tool*.log"))
		}
	})

	require.NoError(t, c.Await(ctx, "kube-apiserver to be ready", func(ctx context.Context) error {
		require.False(t, process.Exited(), "kube-apiserver has exited")
		if err := s.ready(ctx); err != nil {
			return err
		}
		return s.call(ctx, http.MethodGet, "/api/v1/namespaces/default", nil, nil)
	}))
	return s
}

func (s *apiServer) ready(ctx context.Context) error {
	return s.call(ctx, http.MethodGet, "/readyz", nil, nil)
}

// open makes a request once, and returns the body of a success.
func (s *apiServer) open(ctx context.Context, method, path string, in *object) (io.ReadCloser, error) {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, &body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		reason, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, reason)
	}
	return response.Body, nil
}

func (s *apiServer) call(ctx context.Context, method, path string, in, out *object) error {
	body, err := s.open(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	if out == nil {
		_, err = io.Copy(io.Discard, body)
		return err
	}
	return json.NewDecoder(body).Decode(out)
}

// list reads the ConfigMaps consistently, a page at a time. It returns them with
// the list's resource version.
func (s *apiServer) list(ctx context.Context) (items []metadata, version string, err error) {
	for next := ""; ; {
		var page object
		if err := s.call(ctx, http.MethodGet, configMaps+"?limit=50&continue="+next, nil, &page); err != nil {
			return nil, "", err
		}
		for _, item := range page.Items {
			items = append(items, item.Metadata)
		}
		if next = page.Metadata.Continue; next == "" {
			return items, page.Metadata.ResourceVersion, nil
		}
	}
}
