module github.com/rungkv/rung/modules/core

go 1.26

require github.com/coreos/go-semver v0.3.1
