module github.com/rungkv/rung/tools/checkapi

go 1.26.0

require (
	golang.org/x/exp v0.0.0-20261211212107-2c960c75c82f
	golang.org/x/mod v0.44.0
	golang.org/x/sync v0.25.0
	golang.org/x/tools v0.54.0
)
