module github.com/rungkv/rung/modules/consensus-etcdraft

go 1.26

require github.com/rungkv/rung/modules/core v0.0.0

require (
	go.etcd.io/raft/v3 v3.7.0
	google.golang.org/protobuf v1.36.11
)

replace github.com/rungkv/rung/modules/core => ../core
