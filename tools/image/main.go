// Image builds and pushes container images with no daemon. It knows nothing of
// what they hold, which packaging/images.mk defines.
//
//	image layer DIR FILE    pack a directory as a layer
//	image build [FLAGS] PLATFORM=LAYER,LAYER... ...
//	                        make an image of layers, for platforms like linux-amd64
//	image roots FILE        write Mozilla's CA roots, at the version that go.mod pins
//
// The same input gives the same bytes, whoever builds it and whenever.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "layer":
		return writeLayer(args[1], args[2])
	case len(args) == 2 && args[0] == "roots":
		return os.WriteFile(args[1], roots(), 0o644)
	case len(args) > 0 && args[0] == "build":
		return build(args[1:])
	}
	return errors.New(`give "layer DIR FILE", "build [FLAGS] PLATFORM=LAYER,LAYER..." or "roots FILE"`)
}

func build(args []string) error {
	var r recipe
	flags := flag.NewFlagSet("build", flag.ContinueOnError)
	archive := flags.String("o", "", "write the image to this `file`, as an OCI archive")
	pushes := flags.Bool("push", false, `push the image under each name, with the credentials of "docker login"`)
	flags.StringVar(&r.command, "command", "", "the `program` that a container runs by default")
	flags.BoolVar(&r.entrypoint, "entrypoint", false, "pass a container's arguments to the command, instead of running them in its place")
	flags.Func("name", "a `REGISTRY/REPOSITORY:TAG` of the image; may be repeated", r.addName)
	flags.Func("port", "a TCP `port` that the program listens on; may be repeated", r.addPort)
	flags.Func("label", "a `KEY=VALUE`; may be repeated", r.addLabel)
	if err := flags.Parse(args); err != nil {
		return err
	}
	for _, arg := range flags.Args() {
		platform, layers, _ := strings.Cut(arg, "=")
		if err := r.addPlatform(platform, strings.Split(layers, ",")); err != nil {
			return err
		}
	}
	if *archive == "" && !*pushes {
		return errors.New("give -o, -push or both")
	}

	index, err := r.index()
	if err != nil {
		return err
	}
	if *archive != "" {
		if err := writeArchive(*archive, index, r.names); err != nil {
			return err
		}
	}
	if *pushes {
		return push(index, r.names)
	}
	return nil
}
