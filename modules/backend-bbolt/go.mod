module github.com/rungkv/rung/modules/backend-bbolt

go 1.26.0

require (
	github.com/rungkv/rung/modules/core v0.0.0
	go.etcd.io/bbolt v1.5.0
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.51.0
)

require (
	github.com/stretchr/testify v1.12.1 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
)

replace github.com/rungkv/rung/modules/core => ../core
