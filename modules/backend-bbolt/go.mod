module github.com/rungkv/rung/modules/backend-bbolt

go 1.26

require github.com/rungkv/rung/modules/core v0.0.0

require (
	github.com/tidwall/btree v1.8.2 // indirect
	go.etcd.io/bbolt v1.5.0 // indirect
	golang.org/x/sys v0.45.0 // indirect
)

replace github.com/rungkv/rung/modules/core => ../core
