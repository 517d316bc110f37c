package scenarios

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
)

// alertMetrics are those that etcd's usual alerts and dashboards read.
var alertMetrics = []string{
	"etcd_server_has_leader", "etcd_server_is_leader", "etcd_server_leader_changes_seen_total",
	"etcd_server_proposals_committed_total", "etcd_server_proposals_applied_total",
	"etcd_server_proposals_failed_total", "etcd_server_proposals_pending",
	"etcd_disk_wal_fsync_duration_seconds_bucket", "etcd_disk_backend_commit_duration_seconds_bucket",
	"etcd_mvcc_db_total_size_in_bytes", "etcd_mvcc_db_total_size_in_use_in_bytes", "etcd_server_quota_backend_bytes",
	"etcd_debugging_mvcc_keys_total", "etcd_network_peer_round_trip_time_seconds_bucket",
	"grpc_server_started_total", "grpc_server_handled_total", "process_resident_memory_bytes",
}

// expectPage waits until a URL answers with the status, and returns the body.
func (w *world) expectPage(url string, status int) string {
	ginkgo.GinkgoHelper()
	var last page
	w.eventually(func() (_ page, err error) {
		last, err = w.httpGet(w.cluster.HTTPClient(), url)
		return last, err
	}).Should(gomega.HaveField("Status", status), url)
	return last.Body
}

func (s *suite) operationSpecs() {
	s.monitoringSpec()
	s.gatewaySpec()
	s.logOutputSpec()

	s.spec("tells systemd that it is ready once it serves", tags(Etcd), func(w *world) {
		path := filepath.Join(w.dir, "notify")
		socket := got(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"}))
		defer func() { _ = socket.Close() }()
		m := w.createSingle()
		m.Env = []string{"NOTIFY_SOCKET=" + path}
		must(m.Start())

		message := make([]byte, 256)
		must(socket.SetReadDeadline(time.Now().Add(stepTimeout)))
		gomega.Expect(string(message[:got(socket.Read(message))])).To(gomega.Equal("READY=1"))
		gomega.Expect(w.httpGet(w.cluster.HTTPClient(), m.ClientURL()+"/readyz")).To(gomega.HaveField("Status", http.StatusOK))
	})
}

func (s *suite) monitoringSpec() {
	s.spec("follows the leader and the quorum in its probes and metrics", tags(Quick, Etcd), func(w *world) {
		c := w.create(s.newest())
		m, others := c.Members()[0], c.Members()[1:]
		monitor := "http://" + got(c.SpareAddress())
		m.Flags = []string{"--listen-metrics-urls=" + monitor}
		must(c.Start(w.step()))
		metric := func(name string) func() (float64, error) {
			return func() (float64, error) { return m.Metric(w.step(), name) }
		}

		w.moveLeader(others[0])
		w.eventually(metric("etcd_server_is_leader")).Should(gomega.BeZero())
		changes := got(m.Metric(w.step(), "etcd_server_leader_changes_seen_total"))
		w.moveLeader(m)
		w.eventually(metric("etcd_server_leader_changes_seen_total")).Should(gomega.BeNumerically(">", changes))
		// A crowded machine can cause an election at any time.
		w.eventually(func() (float64, error) { w.moveLeader(m); return m.Metric(w.step(), "etcd_server_is_leader") }).Should(gomega.Equal(1.0))

		got(got(m.Client(w.step())).Put(w.step(), "key", "value"))
		for _, name := range []string{
			`grpc_server_handled_total{grpc_code="OK",grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}`,
			"etcd_server_has_leader", "etcd_debugging_mvcc_keys_total", "etcd_server_proposals_committed_total",
			"etcd_disk_wal_fsync_duration_seconds_count", "etcd_disk_backend_commit_duration_seconds_count",
			"etcd_mvcc_db_total_size_in_bytes",
		} {
			w.eventually(metric(name)).Should(gomega.BeNumerically(">", 0), name)
		}
		for _, name := range alertMetrics {
			w.eventually(func() string { return w.expectPage(monitor+"/metrics", http.StatusOK) }).Should(gomega.MatchRegexp(`(?m)^%s[ {]`, name))
		}
		for _, port := range []string{m.ClientURL(), monitor} {
			gomega.Expect(w.expectPage(port+"/livez", http.StatusOK)).To(gomega.Equal("ok\n"))
			gomega.Expect(w.expectPage(port+"/readyz?verbose", http.StatusOK)).To(gomega.ContainSubstring("[+]linearizable_read ok"))
			gomega.Expect(w.expectPage(port+"/health", http.StatusOK)).To(gomega.MatchJSON(`{"health":"true","reason":""}`))
		}
		w.expectPage(monitor+"/version", http.StatusNotFound)
		w.expectPage(monitor+"/v3/kv/range", http.StatusNotFound)

		ginkgo.By("losing the quorum")
		others[0].Kill()
		others[1].Kill()
		w.eventually(metric("etcd_server_has_leader")).Should(gomega.BeZero())
		gomega.Expect(w.expectPage(monitor+"/readyz", http.StatusServiceUnavailable)).To(gomega.ContainSubstring("[-]linearizable_read"))
		gomega.Expect(w.expectPage(monitor+"/health", http.StatusServiceUnavailable)).To(gomega.ContainSubstring("RAFT NO LEADER"))
		w.expectPage(monitor+"/livez", http.StatusOK)
		w.expectPage(monitor+"/health?serializable=true", http.StatusOK)
		w.restart(others[0])
		w.expectPage(monitor+"/readyz", http.StatusOK)
	})
}

// postJSON calls the gateway, and returns the answer as it arrives.
func (w *world) postJSON(m *cluster.Member, token, path, body string) *bufio.Reader {
	ginkgo.GinkgoHelper()
	request := got(http.NewRequestWithContext(w.step(), http.MethodPost, m.ClientURL()+path, strings.NewReader(body)))
	if token != "" {
		request.Header.Set("Authorization", token)
	}
	response := got(w.cluster.HTTPClient().Do(request)) //nolint:bodyclose // closed at the spec's end
	ginkgo.DeferCleanup(func() { _ = response.Body.Close() })
	gomega.Expect(response.StatusCode).To(gomega.Equal(http.StatusOK), path)
	return bufio.NewReader(response.Body)
}

// nextJSON returns the next object of an answer, without its spaces.
func nextJSON(answer *bufio.Reader) string {
	line, _ := answer.ReadString('\n')
	return strings.ReplaceAll(line, " ", "")
}

func (s *suite) gatewaySpec() {
	s.spec("streams watches and keep-alives as JSON, with a token", tags(Quick, Etcd), func(w *world) {
		const key = `"key":"L2FwcC9r"` // /app/k
		m := w.startSingle(withAuth)
		w.addAlice()
		var login struct{ Token string }
		must(json.NewDecoder(w.postJSON(m, "", "/v3/auth/authenticate", fmt.Sprintf(`{"name":"alice","password":%q}`, alicePassword))).Decode(&login))
		post := func(path, body string) *bufio.Reader { return w.postJSON(m, login.Token, path, body) }

		watch := post("/v3/watch", `{"create_request":{`+key+`}}`)
		gomega.Expect(nextJSON(watch)).To(haveLineWith(`{"result":`, `"created":true`))
		post("/v3/lease/grant", `{"ID":7,"TTL":3600}`)
		post("/v3/kv/put", `{`+key+`,"lease":"7"}`)
		gomega.Expect(nextJSON(watch)).To(haveLineWith(key, `"lease":"7"`, `"mod_revision":"2"`))

		renewals := post("/v3/lease/keepalive", `{"ID":"7"}`)
		gomega.Expect(nextJSON(renewals)).To(haveLineWith(`{"result":`, `"TTL":"3600"`))
		gomega.Expect(renewals.ReadByte()).Error().To(gomega.MatchError("EOF"))
		post("/v3/lease/revoke", `{"ID":"7"}`)
		gomega.Expect(nextJSON(watch)).To(haveLineWith(key, `"type":"DELETE"`))
		gomega.Expect(nextJSON(post("/v3/lease/keepalive", `{"ID":"7"}`))).To(gomega.And(haveLineWith(`"ID":"7"`), gomega.Not(haveLineWith("TTL"))))

		gomega.Expect(nextJSON(w.postJSON(m, "wrong", "/v3/watch", `{"create_request":{`+key+`}}`))).To(haveLineWith(`"canceled":true`, "invalidauthtoken"))
		ginkgo.By("stopping with the watch open")
		must(m.Stop(w.step()))
	})
}

func (s *suite) logOutputSpec() {
	s.spec("logs JSON to each output, from the level that is asked for", tags(Etcd), func(w *world) {
		file := filepath.Join(w.dir, "member.json")
		m := w.startSingle(withFlags("--logger=zap", "--log-outputs=stderr,"+file))
		must(m.Stop(w.step()))
		first := string(got(os.ReadFile(file)))
		gomega.Expect(first).To(gomega.ContainSubstring(`"level":"info"`))
		for line := range strings.Lines(first) {
			var record map[string]json.RawMessage
			must(json.Unmarshal([]byte(line), &record))
			gomega.Expect(record).To(gomega.And(gomega.HaveKey("level"), gomega.HaveKey("ts"), gomega.HaveKey("msg")))
			gomega.Expect(m.Log()).To(gomega.ContainSubstring(line))
		}

		m.Flags = []string{"--log-level=warn"}
		w.restart(m)
		must(m.Stop(w.step()))
		second, appended := strings.CutPrefix(string(got(os.ReadFile(file))), first)
		gomega.Expect(appended).To(gomega.BeTrue())
		gomega.Expect(second).NotTo(gomega.ContainSubstring(`"level":"info"`))
	})
}
