// Package backups moves a store between Rung and real etcd 3.5, 3.6 and 3.7, in
// both directions, by "etcdctl snapshot save" and each side's own restore.
package backups
