// Package etcdctl runs every command of etcdctl 3.7 against three members, and
// checks what it prints. The list of commands comes from etcdctl's own help.
package etcdctl
