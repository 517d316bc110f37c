// Package cluster runs real server processes on loopback and does to them what
// operators and accidents do: start, stop, kill, pause, replace, add, remove
// and partition. It uses only etcd's flags and API, so it drives etcd as well
// as any build of Rung, and can swap a member between the two. With a [System] it
// drives simulated members instead.
//
//	c, err := cluster.New(cluster.Config{Dir: dir, Members: slices.Repeat([]cluster.Settings{{Binary: old}}, 3)})
//	...
//	defer c.Close()
//	err = c.Start(ctx)
//	...
//	for _, m := range c.Members() {
//		err = m.Replace(ctx, next)
//		...
//	}
//
// These always hold:
//
//   - A member keeps its ports for the life of the cluster, and no other
//     cluster on the machine is given them.
//   - On Linux no process outlives the program that started it.
//   - A member that exits unasked, or logs a panic, is a fault. [Cluster.Err]
//     and [Cluster.Close] report it, and an exit ends every wait.
//   - Methods named Await poll until their condition holds or their context
//     ends, and then say what they last saw.
//
// A Cluster is safe for concurrent use, but one goroutine at a time may change
// a given member.
package cluster
