// Pause holds a pod's namespaces until it is told to end. With an argument it
// ends at once, as the job expects with which kubeadm checks a cluster.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	if len(os.Args) == 1 {
		end := make(chan os.Signal, 1)
		signal.Notify(end, syscall.SIGTERM, syscall.SIGINT)
		<-end
	}
}
