//go:build !linux

package etcdchild

import "syscall"

// processAttributes keep the terminal's signals from the child.
func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
