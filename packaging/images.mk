# Container images. The root Makefile includes this file.

REGISTRY ?= ghcr.io/rungkv

IMAGES          = $(DIST)/images
LAYERS          = $(DIST)/layers
IMAGE_PLATFORMS = $(filter linux-%,$(PLATFORMS))
IMAGE_TRIM     := -trimpath

.PHONY: images push-images image-tree test-images bin/image

# Go knows best whether the tool is up to date.
bin/image:
	cd tools/image && GOWORK=off '$(GO)' build -buildvcs=false -o '$(CURDIR)/$@' .

# What the images hold. Each target content-PART writes one part into the directory TREE.
# The parts of an image are listed from the one that changes least. Each is a layer,
# which all the images that have that part share.
rung-parts = system etcd rungctl rung-$(1)

content-%: TRIM = $(IMAGE_TRIM)

content-system: bin/image
	umask 022 && mkdir -p '$(TREE)/etc/ssl/certs' '$(TREE)/usr/local/share/doc/rung' '$(TREE)/usr/local/share/doc/ca-certificates'
	install -d -m 1777 '$(TREE)/tmp'
	umask 022 && bin/image roots '$(TREE)/etc/ssl/certs/ca-certificates.crt'
	install -m 644 packaging/ca-certificates.LICENSE '$(TREE)/usr/local/share/doc/ca-certificates/LICENSE'
	install -m 644 LICENSE '$(TREE)/usr/local/share/doc/rung'

content-etcd:
	$(call install-etcd,$(TREE)/usr/local)
	umask 022 && mkdir -p '$(TREE)/usr/local/bin'
	ln -sf ../lib/rung/etcd/etcdctl ../lib/rung/etcd/etcdutl '$(TREE)/usr/local/bin'

content-rungctl:
	umask 022 && $(COMPILE) -ldflags '$(LDFLAGS)' -o '$(TREE)/usr/local/bin/rungctl' ./tools/rungctl

# kubeadm runs "etcd" from the PATH.
content-rung-%:
	umask 022 && $(COMPILE) -ldflags '$(LDFLAGS) -X $(STAMP).stamp=$*' -o '$(TREE)/usr/local/bin/rung' $(SERVER)
	ln -sf rung '$(TREE)/usr/local/bin/etcd'

# The Dockerfile copies this tree, which has the last of RELEASES.
image-tree:
	@test -n '$(TREE)' || { echo 'give the directory to fill as TREE=' >&2; exit 2; }
	$(MAKE) $(addprefix content-,$(call rung-parts,$(lastword $(RELEASES)))) TARGET=GOOS=linux

# layer is the file of the part $(2) for the platform $(1), and layers-of gives bin/image those of the parts $(1).
layer     = $(LAYERS)/$(1)/$(2).tar.gz
layers-of = $(foreach platform,$(IMAGE_PLATFORMS),$(platform)=$(subst $(space),$(comma),$(foreach part,$(1),$(call layer,$(platform),$(part)))))

$(LAYERS)/%.tar.gz: bin/image
	rm -rf $(LAYERS)/$*
	$(MAKE) -o bin/image content-$(*F) TREE=$(LAYERS)/$* TARGET='GOOS=$(subst -, GOARCH=,$(*D))'
	bin/image layer $(LAYERS)/$* $@
	rm -r $(LAYERS)/$*

# kubeadm can be told the repository and the tag of its store's image, but always calls it etcd.
image-rung-%: $(foreach platform,$(IMAGE_PLATFORMS),$(foreach part,$(call rung-parts,%),$(call layer,$(platform),$(part))))
	@mkdir -p $(IMAGES)
	bin/image build $(PUSH) -o $(IMAGES)/rung-$*.tar -name '$(REGISTRY)/rung:$*' -name '$(REGISTRY)/rung/etcd:$*' \
		-command rung -port 2379 -port 2380 $(IMAGE_LABELS) $(call layers-of,$(call rung-parts,$*))

IMAGE_LABELS = $(addprefix -label org.opencontainers.image.,source=https://github.com/rungkv/rung revision=$(COMMIT))

images: $(RELEASES:%=image-rung-%) ## Build an image of each of RELEASES= for PLATFORMS=, named under REGISTRY=, in dist/images

push-images: PUSH := -push
push-images: images ## Build the images, and push them to REGISTRY=

# By default this checks one image, made from what the other targets have compiled.
test-images: ## Build the newest image for this machine and check its content; ALL=1 takes every release and platform
	$(MAKE) check-images DIST=bin/test-images $(if $(ALL),,$(QUICK_IMAGE))

QUICK_IMAGE = RELEASES=$(lastword $(RELEASES)) PLATFORMS=linux-$(shell '$(GO)' env GOARCH) IMAGE_TRIM=

.PHONY: check-images
check-images: images
	cd tools/image && GOWORK=off RUNG_IMAGES='$(abspath $(IMAGES))' RUNG_REGISTRY='$(REGISTRY)' \
		RUNG_RELEASES='$(RELEASES)' RUNG_PLATFORMS='$(IMAGE_PLATFORMS)' '$(GO)' test -count=1 -timeout=30m .
