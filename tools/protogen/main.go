// Protogen writes the server's generated code, without protoc: the Go types
// beside each .proto file, the functions of format/codec, and the version checks
// of format/command. It takes the folder that holds the server's layers.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: protogen ROOT")
		os.Exit(2)
	}
	if err := update(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "protogen:", err)
		os.Exit(1)
	}
}

func update(root string) error {
	files, err := generate(os.DirFS(root))
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := os.WriteFile(filepath.Join(root, file.GetName()), []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// generate returns every generated file, named relative to root.
func generate(root fs.FS) ([]*pluginpb.CodeGeneratorResponse_File, error) {
	request, err := compile(root)
	if err != nil {
		return nil, err
	}
	plugin, err := protogen.Options{}.New(request)
	if err != nil {
		return nil, err
	}
	for _, file := range plugin.Files {
		if file.Generate {
			gengo.GenerateFile(plugin, file)
		}
	}
	if err := errors.Join(generateCodec(plugin), generateChecks(plugin, root)); err != nil {
		return nil, err
	}
	response := plugin.Response()
	if response.Error != nil {
		return nil, errors.New(response.GetError())
	}
	return response.File, nil
}
