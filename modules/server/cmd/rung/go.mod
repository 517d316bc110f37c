module github.com/rungkv/rung/modules/server/cmd/rung

go 1.26

require (
	github.com/rungkv/rung/modules/backend-bbolt v0.0.0
	github.com/rungkv/rung/modules/backend-pebble v0.0.0
	github.com/rungkv/rung/modules/consensus-etcdraft v0.0.0
	github.com/rungkv/rung/modules/consensus-hashiraft v0.0.0
	github.com/rungkv/rung/modules/core v0.0.0
	github.com/rungkv/rung/modules/server v0.0.0
)

replace github.com/rungkv/rung/modules/core => ../../../core

replace github.com/rungkv/rung/modules/server => ../..

replace github.com/rungkv/rung/modules/backend-bbolt => ../../../backend-bbolt

replace github.com/rungkv/rung/modules/backend-pebble => ../../../backend-pebble

replace github.com/rungkv/rung/modules/consensus-etcdraft => ../../../consensus-etcdraft

replace github.com/rungkv/rung/modules/consensus-hashiraft => ../../../consensus-hashiraft

// Pebble's error library asks for genproto from before its split, which would
// make gRPC's imports ambiguous. Nothing uses it.
exclude google.golang.org/genproto v0.0.0-20230410155749-daa745c078e1
