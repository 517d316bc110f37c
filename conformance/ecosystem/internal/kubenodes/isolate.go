//go:build linux

// Package kubenodes runs real Kubernetes nodes for a test: kubeadm, a kubelet and
// containerd on each, with a pod network but no kube-proxy and no DNS.
//
// The test and each node have network, mount and PID namespaces of their own. They
// have no route out, and end together. They change no cgroup and no kernel setting
// of the machine, so the limits of pods are not enforced.
//
// A package that uses it calls [Main] from TestMain, and runs as root after
// "make kubernetes-nodes".
package kubenodes

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

// gateway is the address of the test on the nodes' network.
const gateway = "10.200.0.254"

// insideVariable is set for the test program that runs in the namespaces.
const insideVariable = "RUNG_KUBENODES_INSIDE"

// prepare runs once in the namespaces. Nodes inherit its mounts.
const prepare = `
findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET | while read -r hierarchy; do
  mount -o remount,bind,ro "$hierarchy"
done
ip link set lo up
ip link add nodes type bridge
ip address add ` + gateway + `/24 dev nodes
ip link set nodes up
echo 1 >/proc/sys/net/ipv4/ip_forward # of this network namespace alone
exec "$@"
`

// Main runs the test program again in new namespaces, and returns its exit status.
func Main(m *testing.M) int {
	if inside() {
		return m.Run()
	}
	err := runInside()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func inside() bool { return os.Getpid() == 1 && os.Getenv(insideVariable) != "" }

func runInside() error {
	if os.Geteuid() != 0 {
		return errors.New("the Kubernetes nodes need root, to make their namespaces")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	command := exec.Command("unshare", append([]string{
		"--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc", "bash", "-ec", prepare, "bash", program,
	}, os.Args[1:]...)...)
	command.Env = append(os.Environ(), insideVariable+"=1")
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	// The signal is sent when the thread that started the command ends.
	runtime.LockOSThread()
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command.Run()
}
