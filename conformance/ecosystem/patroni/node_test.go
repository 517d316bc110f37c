package patroni

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

const (
	installAdvice = "apt-get install patroni python3-etcd postgresql"
	stopPatience  = 30 * time.Second

	etcdUser, etcdPassword = "patroni", "elephant"
	leaderKey              = "/service/test/leader"
)

// Patroni's default is a cycle every ten seconds, which would miss most restarts.
const configuration = `scope: test
name: {name}
restapi: {listen: "{api}", connect_address: "{api}"}
etcd3: {hosts: "{hosts}"{login}}
watchdog: {mode: "off"}
bootstrap:
  dcs: {ttl: 30, loop_wait: 1, retry_timeout: 10}
  initdb: [no-sync]
  pg_hba: ["host all all 127.0.0.1/32 trust", "host replication all 127.0.0.1/32 trust"]
postgresql:
  listen: "{address}"
  connect_address: "{address}"
  data_dir: "{dir}/data"
  bin_dir: "{bin}"
  pgpass: "{dir}/pgpass"
  use_pg_rewind: true
  basebackup: [{checkpoint: fast}, no-sync]
  parameters: {unix_socket_directories: "{dir}", shared_buffers: 16MB, fsync: "off"}
  authentication:
    superuser: {username: postgres, password: test}
    replication: {username: replicator, password: test}
`

// installation is where the programs are.
type installation struct {
	patroni string
	// bin holds PostgreSQL's programs.
	bin string
}

func findInstallation(t *testing.T) installation {
	// Debian keeps the server's programs off PATH.
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin"); len(debian) > 0 {
		t.Setenv("PATH", os.Getenv("PATH")+string(os.PathListSeparator)+debian[len(debian)-1])
	}
	// A link on PATH may have only some of the other programs beside it.
	initdb, err := filepath.EvalSymlinks(rig.Installed(t, "initdb", "INITDB", installAdvice))
	require.NoError(t, err)
	return installation{patroni: rig.Installed(t, "patroni", "PATRONI", installAdvice), bin: filepath.Dir(initdb)}
}

// node is a Patroni and its PostgreSQL.
type node struct {
	installation
	dir  string
	name string
	// address is PostgreSQL's, and api is Patroni's.
	address, api *net.TCPAddr
	process      *os.Process
	exited       chan struct{}
}

func (i installation) start(t *testing.T, c *cluster.Cluster, name string) *node {
	// The test's own directory is closed to other users.
	dir, err := os.MkdirTemp("", "rung-patroni-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	n := &node{installation: i, dir: dir, name: name, address: rig.FreeAddress(t), api: rig.FreeAddress(t)}
	n.run(t, c)
	t.Cleanup(func() {
		if t.Failed() {
			rig.PrintLogs(t, n.logFile())
		}
		n.stop()
	})
	return n
}

// run starts Patroni with a cluster as its store.
func (n *node) run(t *testing.T, c *cluster.Cluster) {
	login := ""
	if c.ClientConfig().Username != "" {
		// Without use_proxies, Patroni 3.0.2 lists the members before it logs in.
		login = ", use_proxies: true, username: " + etcdUser + ", password: " + etcdPassword
	}
	settings := strings.NewReplacer(
		"{name}", n.name, "{login}", login, "{dir}", n.dir, "{bin}", n.bin, "{address}", n.address.String(), "{api}", n.api.String(),
		"{hosts}", strings.ReplaceAll(strings.Join(c.Endpoints(), ","), "http://", ""),
	).Replace(configuration)
	file := filepath.Join(n.dir, "patroni.yml")
	require.NoError(t, os.WriteFile(file, []byte(settings), 0o600))
	log, err := os.OpenFile(n.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer func() { _ = log.Close() }()

	cmd := exec.Command(n.patroni, file)
	cmd.Dir, cmd.Stdout, cmd.Stderr = n.dir, log, log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.dir, "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: dropRoot(t, n.dir, file)}
	require.NoError(t, cmd.Start())
	exited := make(chan struct{})
	n.process, n.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
}

// dropRoot returns nil unless the test runs as root, which PostgreSQL refuses
// to. It then gives the paths to the user nobody, and returns that user.
func dropRoot(t *testing.T, paths ...string) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	require.NoError(t, err)
	uid, err := strconv.ParseUint(nobody.Uid, 10, 32)
	require.NoError(t, err)
	gid, err := strconv.ParseUint(nobody.Gid, 10, 32)
	require.NoError(t, err)
	for _, path := range paths {
		require.NoError(t, os.Chown(path, int(uid), int(gid)))
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func (n *node) stopPatroni() {
	_ = n.process.Signal(syscall.SIGTERM)
	select {
	case <-n.exited:
	case <-time.After(stopPatience):
		_ = n.process.Kill()
		<-n.exited
	}
}

// stop ends Patroni, and then PostgreSQL if Patroni has not.
func (n *node) stop() {
	n.stopPatroni()
	n.killPostgres()
}

// kill ends both programs as the loss of their machine would. The node's lock stays.
func (n *node) kill() {
	_ = n.process.Kill()
	<-n.exited
	n.killPostgres()
}

func (n *node) killPostgres() {
	// PostgreSQL removes this file as it exits.
	lock, _ := os.ReadFile(filepath.Join(n.dir, "data", "postmaster.pid"))
	first, _, _ := strings.Cut(string(lock), "\n")
	if pid, err := strconv.Atoi(first); err == nil && pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGQUIT)
	}
}

func (n *node) logFile() string { return filepath.Join(n.dir, "patroni.log") }

func (n *node) log() string {
	text, _ := os.ReadFile(n.logFile())
	return string(text)
}

// cycles counts the times that Patroni has found all in order, and was not paused.
func (n *node) cycles() int { return strings.Count(n.log(), "INFO: no action. I am") }

// trouble reports an exit or a demotion.
func (n *node) trouble() error {
	select {
	case <-n.exited:
		return fmt.Errorf("patroni has exited; it needs: %s", installAdvice)
	default:
	}
	for line := range strings.Lines(n.log()) {
		if strings.Contains(strings.ToLower(line), "demot") {
			return fmt.Errorf("patroni logs a demotion: %s", line)
		}
	}
	return nil
}

func (n *node) query(ctx context.Context, sql string) (string, error) {
	output, err := exec.CommandContext(ctx, filepath.Join(n.bin, "psql"), "--no-psqlrc", "--no-align", "--tuples-only",
		"--host="+n.address.IP.String(), "--port="+strconv.Itoa(n.address.Port), "--username=postgres", "--command="+sql).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", sql, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

// ask makes a request of Patroni's REST API, as patronictl does.
func (n *node) ask(ctx context.Context, method, path, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+n.api.String()+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s %s on %s: %s: %s", method, path, n.name, response.Status, answer)
	}
	return nil
}
