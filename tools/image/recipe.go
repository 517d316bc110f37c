package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// searchPath is where every image keeps its programs.
const searchPath = "/usr/local/bin"

// recipe describes one image for several platforms.
type recipe struct {
	names      []name.Tag
	command    string
	entrypoint bool
	ports      map[string]struct{}
	labels     map[string]string
	variants   []variant
}

// variant is the image for one platform. The first of its layers is the lowest.
type variant struct {
	platform v1.Platform
	layers   []string
}

func (r *recipe) addName(text string) error {
	// A runtime looks an imported image up by its full name, so none is implied.
	tag, err := name.NewTag(text, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("give a name like registry.example/team/rung:3.7.200, which starts with the registry's host: %w", err)
	}
	r.names = append(r.names, tag)
	return nil
}

func (r *recipe) addPort(text string) error {
	if _, err := strconv.ParseUint(text, 10, 16); err != nil {
		return err
	}
	if r.ports == nil {
		r.ports = map[string]struct{}{}
	}
	r.ports[text+"/tcp"] = struct{}{}
	return nil
}

func (r *recipe) addLabel(text string) error {
	key, value, found := strings.Cut(text, "=")
	if !found {
		return errors.New("give KEY=VALUE")
	}
	if r.labels == nil {
		r.labels = map[string]string{}
	}
	r.labels[key] = value
	return nil
}

func (r *recipe) addPlatform(platform string, layers []string) error {
	system, architecture, found := strings.Cut(platform, "-")
	if !found {
		return fmt.Errorf("%q is not a platform like linux-amd64", platform)
	}
	r.variants = append(r.variants, variant{v1.Platform{OS: system, Architecture: architecture}, layers})
	return nil
}

// index returns the list of the variants, from which a runtime picks its own.
func (r *recipe) index() (v1.ImageIndex, error) {
	if len(r.names) == 0 || r.command == "" || len(r.variants) == 0 {
		return nil, errors.New("an image needs a -name, a -command and a platform")
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, v := range r.variants {
		image, err := r.image(v)
		if err != nil {
			return nil, fmt.Errorf("the image for %s: %w", v.platform, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v.platform}})
	}
	return index, nil
}

func (r *recipe) image(v variant) (v1.Image, error) {
	config := v1.Config{Cmd: []string{r.command}, Env: []string{"PATH=" + searchPath}, ExposedPorts: r.ports, Labels: r.labels}
	if r.entrypoint {
		config.Entrypoint, config.Cmd = config.Cmd, nil
	}
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(blank, &v1.ConfigFile{
		OS:           v.platform.OS,
		Architecture: v.platform.Architecture,
		Created:      v1.Time{Time: epoch},
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       config,
	})
	if err != nil {
		return nil, err
	}
	for _, file := range v.layers {
		layer, err := tarball.LayerFromFile(file, tarball.WithMediaType(types.OCILayer))
		if err != nil {
			return nil, err
		}
		if image, err = mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: epoch}}}); err != nil {
			return nil, err
		}
	}
	return image, nil
}
