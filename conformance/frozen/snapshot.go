package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"github.com/rungkv/rung/internal/cluster"
)

// snapshotRoute is where a joining member downloads a peer snapshot.
const snapshotRoute = "/rung/join/snapshot"

// joinThroughProxy prepares the script's learner to join the running founder
// through a proxy, which passes on every request but the download. That goes to
// the handler, with the founder's own for it to call. The caller closes the proxy.
func joinThroughProxy(c *cluster.Cluster, download func(founder http.Handler) http.HandlerFunc) (*cluster.Member, *httptest.Server, error) {
	founder, learner := c.Members()[0], c.Members()[1]
	target, err := url.Parse(founder.PeerURL())
	if err != nil {
		return nil, nil, err
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	routes := http.NewServeMux()
	routes.Handle("/", forward)
	routes.Handle(snapshotRoute, download(forward))
	proxy := httptest.NewServer(routes)

	learner.Flags = append(learner.Flags,
		"--name=learner", "--listen-peer-urls="+learnerURL, "--initial-advertise-peer-urls="+learnerURL,
		"--initial-cluster-state=existing", "--initial-cluster=founder="+proxy.URL+",learner="+learnerURL)
	return learner, proxy, nil
}

// captureSnapshot saves the snapshot that the founder sends to its learner. The
// learner never gets it, so to the founder it is admitted and has yet to start.
func captureSnapshot(ctx context.Context, c *cluster.Cluster, path string) error {
	captured := make(chan *httptest.ResponseRecorder, 1)
	learner, proxy, err := joinThroughProxy(c, func(founder http.Handler) http.HandlerFunc {
		return func(_ http.ResponseWriter, r *http.Request) {
			answer := httptest.NewRecorder()
			founder.ServeHTTP(answer, r)
			select {
			case captured <- answer:
			default:
			}
			<-r.Context().Done()
		}
	})
	if err != nil {
		return err
	}
	defer proxy.Close()
	if err := learner.Start(); err != nil {
		return err
	}
	defer learner.Kill()
	select {
	case <-ctx.Done():
		return fmt.Errorf("the learner asked for no snapshot: %w", context.Cause(ctx))
	case answer := <-captured:
		if answer.Code != http.StatusOK {
			return fmt.Errorf("the founder sent no snapshot: status %d: %s", answer.Code, answer.Body)
		}
		return create(path, answer.Body.Bytes())
	}
}
