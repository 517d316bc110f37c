//go:build linux

package kubenodes

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
)

var (
	//go:embed boot.sh
	bootScript string
	//go:embed systemctl.sh
	systemctlScript []byte
)

// Version is one of KUBERNETES_VERSIONS in targets.mk, like "1.34.3".
type Version string

// Registry is in the name of every image. It does not exist: nodes import their images.
const Registry = "local.test"

// patience bounds a command or a wait.
const patience = 10 * time.Minute

// Node is a machine with containerd, on which Kubernetes is installed.
type Node struct {
	Name, IP string

	pid   int
	env   []string
	logs  string
	pause string // the image
}

// Fetched returns a path under the directory that "make kubernetes-nodes" fills.
func Fetched(t *testing.T, elements ...string) string {
	t.Helper()
	path := filepath.Join(rig.Built(t, "RUNG_KUBERNETES", "bin/kubernetes"), filepath.Join(elements...))
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run \"make kubernetes-nodes\"", err)
	}
	return path
}

// Boot starts count nodes, which end with the test. Their logs stay in
// reports/kubernetes. Only one test at a time can have nodes.
func Boot(t *testing.T, count int, version Version) []*Node {
	t.Helper()
	require.True(t, inside(), "TestMain must call kubenodes.Main")
	logs := filepath.Join(rig.Built(t, "RUNG_REPORTS", "reports"), "kubernetes", t.Name())
	require.NoError(t, os.RemoveAll(logs))
	t.Log("the nodes' logs are in", logs)
	var nodes []*Node
	for number := 1; number <= count; number++ {
		n := boot(t, number, logs, pauseImage(t, version))
		n.Install(t, version)
		nodes = append(nodes, n)
	}
	return nodes
}

// pauseImage returns the name under which kubeadm looks for the image.
func pauseImage(t *testing.T, version Version) string {
	names, err := exec.Command(Fetched(t, string(version), "conda/bin/kubeadm"),
		"config", "images", "list", "--image-repository="+Registry, "--kubernetes-version=v"+string(version)).Output()
	require.NoError(t, err)
	_, tag, found := strings.Cut(string(names), "/pause:")
	require.True(t, found, "%s", names)
	return Registry + "/pause:" + strings.Fields(tag)[0]
}

func boot(t *testing.T, number int, logs, pause string) *Node {
	name, pods := fmt.Sprintf("node%d", number), fmt.Sprintf("10.201.%d.0/24", number)
	dir, runtime := t.TempDir(), Fetched(t, "runtime")
	n := &Node{Name: name, IP: fmt.Sprintf("10.200.0.%d", number), logs: filepath.Join(logs, name), pause: pause, env: []string{
		"PATH=/run/bin:" + runtime + "/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/var/lib/home", "KUBECONFIG=" + adminConfig,
	}}
	require.NoError(t, os.MkdirAll(n.logs, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "systemctl"), systemctlScript, 0o600))

	first := exec.Command("bash", "-c", bootScript)
	first.Env = append([]string{
		"NODE_NAME=" + name, "NODE_ADDRESS=" + n.IP + "/24", "NODE_GATEWAY=" + gateway, "NODE_PODS=" + pods,
		"NODE_DIR=" + dir, "NODE_LOGS=" + n.logs, "NODE_RUNTIME=" + runtime, "NODE_PAUSE=" + pause,
	}, n.env...)
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS}
	first.Stderr = os.Stderr
	progress, err := first.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, first.Start())
	n.pid = first.Process.Pid
	t.Cleanup(func() {
		// Every other process of the node ends with the first.
		_ = first.Process.Kill()
		_ = first.Wait()
	})

	ip(t, "link add %s type veth peer name eth0 netns %d", name, n.pid)
	t.Cleanup(func() { ip(t, "link delete %s", name) })
	ip(t, "link set %s master nodes up", name)
	ip(t, "route replace %s via %s", pods, n.IP)

	// A command that entered the node any sooner would see the machine's files.
	line, _ := bufio.NewReader(progress).ReadString('\n')
	require.Equal(t, "booted\n", line, "%s has not booted", name)
	Await(t, "containerd on "+name, func(ctx context.Context) error {
		_, err := n.Try(ctx, "ctr version")
		return err
	})
	return n
}

func ip(t *testing.T, format string, values ...any) {
	output, err := exec.Command("ip", strings.Fields(fmt.Sprintf(format, values...))...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// Install puts a version's kubeadm, kubelet and kubectl on the node's PATH, and
// imports its images. A kubelet that runs is left alone.
func (n *Node) Install(t *testing.T, version Version) {
	t.Helper()
	n.Run(t, "ln -sf %q/{kubeadm,kubelet,kubectl} /run/bin", Fetched(t, string(version), "conda/bin"))
	archives, err := filepath.Glob(filepath.Join(Fetched(t, string(version), "images"), "*.tar"))
	require.NoError(t, err)
	for _, archive := range archives {
		n.Import(t, archive)
	}
}

// Import gives the kubelet the images of an archive.
func (n *Node) Import(t *testing.T, archive string) {
	t.Helper()
	n.Run(t, "ctr --namespace k8s.io images import %q", archive)
}

// Run runs a line of Bash as root on the node, and returns its standard output. It must succeed.
func (n *Node) Run(t *testing.T, format string, values ...any) string {
	t.Helper()
	output, err := n.Try(t.Context(), fmt.Sprintf(format, values...))
	require.NoError(t, err)
	return output
}

// Try is [Node.Run] for a command that may fail. Both note it in the node's commands.log.
func (n *Node) Try(ctx context.Context, script string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	log, err := os.OpenFile(filepath.Join(n.logs, "commands.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return "", err
	}
	defer func() { _ = log.Close() }()
	_, _ = fmt.Fprintf(log, "\n%s $ %s\n", time.Now().Format(time.TimeOnly), script)

	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, "nsenter", "--target", strconv.Itoa(n.pid), "--net", "--mount", "--pid", "--ipc", "--uts", "bash", "-eo", "pipefail", "-c", script)
	command.Env, command.Stdout, command.Stderr, command.WaitDelay = n.env, &stdout, &stderr, time.Second
	err = command.Run()
	// The bound keeps listings out of the log.
	_, _ = fmt.Fprintf(log, "%.20000s%s", &stdout, &stderr)
	if err != nil {
		err = fmt.Errorf("on %s: %s: %w\n%s%s", n.Name, script, err, &stdout, &stderr)
	}
	return stdout.String(), err
}

// Path returns the name by which the test reaches one of the node's files.
func (n *Node) Path(file string) string { return fmt.Sprintf("/proc/%d/root%s", n.pid, file) }

// KeepLogs links the logs of the present pods into kept/, since the kubelet deletes them with their pod.
func (n *Node) KeepLogs(t *testing.T) {
	t.Helper()
	n.Run(t, "mkdir -p /var/log/kept; cp --recursive --link --backup=numbered /var/log/pods/. /var/log/kept")
}

// Await waits until a check passes, or fails the test with what it last said.
func Await(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Second) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		err := check(ctx)
		cancel()
		if err == nil {
			return
		}
		require.True(t, time.Now().Before(deadline), "waited %s for %s: %v", patience, what, err)
	}
}
