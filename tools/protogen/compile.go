package main

import (
	"context"
	"io"
	"io/fs"
	"path"

	"github.com/bufbuild/protocompile"
	_ "go.etcd.io/etcd/api/v3/etcdserverpb" // registers etcd's descriptors
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/pluginpb"
)

// compile reads every .proto file under root. Imports of etcd's API resolve to
// the descriptors linked in here.
func compile(root fs.FS) (*pluginpb.CodeGeneratorRequest, error) {
	var names []string
	err := fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".proto" {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	sources := &protocompile.SourceResolver{Accessor: func(name string) (io.ReadCloser, error) { return root.Open(name) }}
	linked := protocompile.ResolverFunc(func(name string) (protocompile.SearchResult, error) {
		file, err := protoregistry.GlobalFiles.FindFileByPath(name)
		return protocompile.SearchResult{Desc: file}, err
	})
	compiler := protocompile.Compiler{
		Resolver:       protocompile.CompositeResolver{sources, linked},
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		return nil, err
	}

	request := &pluginpb.CodeGeneratorRequest{FileToGenerate: names, Parameter: new("paths=source_relative")}
	added := map[string]bool{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		if added[file.Path()] {
			return
		}
		added[file.Path()] = true
		encoded := protodesc.ToFileDescriptorProto(file)
		for i := range file.Imports().Len() {
			imported := registered(file.Imports().Get(i).FileDescriptor)
			encoded.Dependency[i] = imported.Path()
			add(imported)
		}
		request.ProtoFile = append(request.ProtoFile, encoded)
	}
	for _, file := range files {
		add(file)
	}
	return request, nil
}

// registered finds an import that etcd spells with a directory but registers
// without one.
func registered(file protoreflect.FileDescriptor) protoreflect.FileDescriptor {
	if file.IsPlaceholder() {
		if found, err := protoregistry.GlobalFiles.FindFileByPath(path.Base(file.Path())); err == nil {
			return found
		}
	}
	return file
}
