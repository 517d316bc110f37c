// Rung is a replicated key-value store that serves etcd's v3 API.
//
// This command is the only code that picks engines. "make engines" gives each a file
// and a build tag. With no tag all are linked; a tag leaves out the others of its kind.
package main

import "github.com/rungkv/rung/modules/server"

var engines server.Engines

func main() { server.Main(engines) }
