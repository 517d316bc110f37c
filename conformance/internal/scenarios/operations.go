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

func (s *suite) operationSpecs() {
	s.monitoringSpec()
	s.gatewaySpec()
	s.logOutputSpec()

	s.spec("tells systemd that it is ready once it serves", tags(Etcd), func(f *fixture) {
		path := filepath.Join(f.dir, "notify")
		socket := got(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"}))
		defer func() { _ = socket.Close() }()
		m := f.setup.createSingle()
		m.Env = []string{"NOTIFY_SOCKET=" + path}
		must(m.Start())

		message := make([]byte, 256)
		must(socket.SetReadDeadline(time.Now().Add(stepTimeout)))
		gomega.Expect(string(message[:got(socket.Read(message))])).To(gomega.Equal("READY=1"))
		gomega.Expect(f.http.get(f.cluster.HTTPClient(), m.ClientURL()+"/readyz")).To(gomega.HaveField("Status", http.StatusOK))
	})
}

func (s *suite) monitoringSpec() {
	s.spec("follows the leader and the quorum in its probes and metrics", tags(Quick, Etcd), func(f *fixture) {
		c := f.setup.create(s.newest())
		m, others := c.Members()[0], c.Members()[1:]
		monitor := "http://" + got(c.SpareAddress())
		m.Flags = []string{"--listen-metrics-urls=" + monitor}
		must(c.Start(f.ctx()))
		metric := func(name string) func() (float64, error) {
			return func() (float64, error) { return m.Metric(f.ctx(), name) }
		}

		f.members.moveLeader(others[0])
		f.eventually(metric("etcd_server_is_leader")).Should(gomega.BeZero())
		changes := got(m.Metric(f.ctx(), "etcd_server_leader_changes_seen_total"))
		f.members.moveLeader(m)
		f.eventually(metric("etcd_server_leader_changes_seen_total")).Should(gomega.BeNumerically(">", changes))
		// A crowded machine can cause an election at any time.
		f.eventually(func() (float64, error) { f.members.moveLeader(m); return m.Metric(f.ctx(), "etcd_server_is_leader") }).Should(gomega.Equal(1.0))

		got(got(m.Client(f.ctx())).Put(f.ctx(), "key", "value"))
		for _, name := range []string{
			`grpc_server_handled_total{grpc_code="OK",grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}`,
			"etcd_server_has_leader", "etcd_debugging_mvcc_keys_total", "etcd_server_proposals_committed_total",
			"etcd_disk_wal_fsync_duration_seconds_count", "etcd_disk_backend_commit_duration_seconds_count",
			"etcd_mvcc_db_total_size_in_bytes",
		} {
			f.eventually(metric(name)).Should(gomega.BeNumerically(">", 0), name)
		}
		for _, name := range alertMetrics {
			f.eventually(func() string { return f.http.expectPage(monitor+"/metrics", http.StatusOK) }).Should(gomega.MatchRegexp(`(?m)^%s[ {]`, name))
		}
		for _, port := range []string{m.ClientURL(), monitor} {
			gomega.Expect(f.http.expectPage(port+"/livez", http.StatusOK)).To(gomega.Equal("ok\n"))
			gomega.Expect(f.http.expectPage(port+"/readyz?verbose", http.StatusOK)).To(gomega.ContainSubstring("[+]linearizable_read ok"))
			gomega.Expect(f.http.expectPage(port+"/health", http.StatusOK)).To(gomega.MatchJSON(`{"health":"true","reason":""}`))
		}
		f.http.expectPage(monitor+"/version", http.StatusNotFound)
		f.http.expectPage(monitor+"/v3/kv/range", http.StatusNotFound)

		ginkgo.By("losing the quorum")
		others[0].Kill()
		others[1].Kill()
		f.eventually(metric("etcd_server_has_leader")).Should(gomega.BeZero())
		gomega.Expect(f.http.expectPage(monitor+"/readyz", http.StatusServiceUnavailable)).To(gomega.ContainSubstring("[-]linearizable_read"))
		gomega.Expect(f.http.expectPage(monitor+"/health", http.StatusServiceUnavailable)).To(gomega.ContainSubstring("RAFT NO LEADER"))
		f.http.expectPage(monitor+"/livez", http.StatusOK)
		f.http.expectPage(monitor+"/health?serializable=true", http.StatusOK)
		f.members.restart(others[0])
		f.http.expectPage(monitor+"/readyz", http.StatusOK)
	})
}

// nextJSON returns the next object of an answer, without its spaces.
func nextJSON(answer *bufio.Reader) string {
	line, _ := answer.ReadString('\n')
	return strings.ReplaceAll(line, " ", "")
}

func (s *suite) gatewaySpec() {
	s.spec("streams watches and keep-alives as JSON, with a token", tags(Quick, Etcd), func(f *fixture) {
		const key = `"key":"L2FwcC9r"` // /app/k
		m := f.setup.startSingle(withAuth)
		addAlice(f)
		var login struct{ Token string }
		must(json.NewDecoder(f.http.postJSON(m, "", "/v3/auth/authenticate", fmt.Sprintf(`{"name":"alice","password":%q}`, alicePassword))).Decode(&login))
		post := func(path, body string) *bufio.Reader { return f.http.postJSON(m, login.Token, path, body) }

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

		gomega.Expect(nextJSON(f.http.postJSON(m, "wrong", "/v3/watch", `{"create_request":{`+key+`}}`))).To(haveLineWith(`"canceled":true`, "invalidauthtoken"))
		ginkgo.By("stopping with the watch open")
		must(m.Stop(f.ctx()))
	})
}

func (s *suite) logOutputSpec() {
	s.spec("logs JSON to each output, from the level that is asked for", tags(Etcd), func(f *fixture) {
		file := filepath.Join(f.dir, "member.json")
		m := f.setup.startSingle(withFlags("--logger=zap", "--log-outputs=stderr,"+file))
		must(m.Stop(f.ctx()))
		first := string(got(os.ReadFile(file)))
		gomega.Expect(first).To(gomega.ContainSubstring(`"level":"info"`))
		for line := range strings.Lines(first) {
			var record map[string]json.RawMessage
			must(json.Unmarshal([]byte(line), &record))
			gomega.Expect(record).To(gomega.And(gomega.HaveKey("level"), gomega.HaveKey("ts"), gomega.HaveKey("msg")))
			gomega.Expect(m.Log()).To(gomega.ContainSubstring(line))
		}

		m.Flags = []string{"--log-level=warn"}
		f.members.restart(m)
		must(m.Stop(f.ctx()))
		second, appended := strings.CutPrefix(string(got(os.ReadFile(file))), first)
		gomega.Expect(appended).To(gomega.BeTrue())
		gomega.Expect(second).NotTo(gomega.ContainSubstring(`"level":"info"`))
	})
}
