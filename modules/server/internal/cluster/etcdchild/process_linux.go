package etcdchild

import "syscall"

// processAttributes keep the terminal's signals from the child, and make it die with the member.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
