package scenarios

import (
	"bufio"
	"io"
	"net/http"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// httpSteps sends HTTP requests to the members' client ports.
type httpSteps struct {
	*scope
}

// get returns a response whose body has been read into memory.
func (h *httpSteps) get(client *http.Client, url string) (page, error) {
	ginkgo.GinkgoHelper()
	response, err := client.Do(got(http.NewRequestWithContext(h.ctx(), http.MethodGet, url, nil)))
	if err != nil {
		return page{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return page{Status: response.StatusCode, Body: string(body)}, err
}

// expectPage waits until a URL answers with the status, and returns the body.
func (h *httpSteps) expectPage(url string, status int) string {
	ginkgo.GinkgoHelper()
	var last page
	h.eventually(func() (_ page, err error) {
		last, err = h.get(h.cluster.HTTPClient(), url)
		return last, err
	}).Should(gomega.HaveField("Status", status), url)
	return last.Body
}

// postJSON calls the gateway, and returns the answer as it arrives.
func (h *httpSteps) postJSON(m *cluster.Member, token, path, body string) *bufio.Reader {
	ginkgo.GinkgoHelper()
	request := got(http.NewRequestWithContext(h.ctx(), http.MethodPost, m.ClientURL()+path, strings.NewReader(body)))
	if token != "" {
		request.Header.Set("Authorization", token)
	}
	response := got(h.cluster.HTTPClient().Do(request)) //nolint:bodyclose // closed at the spec's end
	ginkgo.DeferCleanup(func() { _ = response.Body.Close() })
	gomega.Expect(response.StatusCode).To(gomega.Equal(http.StatusOK), path)
	return bufio.NewReader(response.Body)
}

// page is an HTTP response.
type page struct {
	Status int
	Body   string
}
