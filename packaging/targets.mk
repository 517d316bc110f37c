# Installation and release archives. The root Makefile includes this file.

PREFIX    ?= /usr/local
PLATFORMS := linux-amd64 linux-arm64 darwin-arm64
VERSION   ?= $(call describe,--tags --match='v*')
DIST      := dist
ROOT      := $(DESTDIR)$(PREFIX)

# sudo usually takes Go off the PATH.
GO ?= $(or $(shell command -v go),/usr/local/go/bin/go)

# The linker stamps the commit, so Go need not ask git, which distrusts a
# checkout of another user's.
COMPILE = $(TARGET) '$(GO)' build -buildvcs=false $(TRIM)
RUNGCTL = '$(GO)' run ./tools/rungctl

# install-etcd builds the pinned releases of etcd, with their licence and tools, under the prefix $(1).
# They stay off the PATH, where the machine may have its own.
define install-etcd
umask 022 && mkdir -p '$(1)/lib/rung/etcd' && out=$$(cd '$(1)/lib/rung/etcd' && pwd) && export GOWORK=off && cd tools/etcd && \
for tool in etcdctl etcdutl; do $(COMPILE) -ldflags '-s -w' -o "$$out/$$tool" go.etcd.io/etcd/$$tool/v3 || exit; done && \
for series in $(ETCD_SERIES); do ( \
	if [ $$series != $(lastword $(ETCD_SERIES)) ]; then cd v$$series; fi && \
	$(COMPILE) -ldflags '-s -w' -o "$$out/$$series/etcd" go.etcd.io/etcd/server/v3 && \
	install -m 644 "$$('$(GO)' list -m -f '{{.Dir}}' go.etcd.io/etcd/server/v3)/LICENSE" "$$out/$$series" \
) || exit; done
endef

.PHONY: install dist tag publish test-install

# Nothing is written to the checkout, so sudo leaves no files of root's there.
# rungctl demo finds the releases in ../lib/rung/releases, and each release finds etcd in ../../etcd.
install: ## Install under PREFIX= (/usr/local); DESTDIR= stages
	@case '$(PREFIX)' in /*) ;; *) echo 'PREFIX must be an absolute path, not $(PREFIX)' >&2; exit 2;; esac
	@command -v '$(GO)' >/dev/null || { echo 'Go is not on the PATH: add GO="$$(command -v go)" to the command' >&2; exit 2; }
	umask 022 && mkdir -p '$(ROOT)' && cd '$(ROOT)' && mkdir -p bin lib/systemd/system share/doc/rung/docs \
		share/bash-completion/completions share/zsh/site-functions share/fish/vendor_completions.d
	umask 022 && for release in $(RELEASES); do \
		$(COMPILE) -ldflags "$(LDFLAGS) -X $(STAMP).stamp=$$release" -o '$(ROOT)'/lib/rung/releases/$$release/rung $(SERVER) || exit; \
	done
	umask 022 && $(call link-series,'$(ROOT)/lib/rung/releases')
	umask 022 && $(COMPILE) -ldflags '$(LDFLAGS)' -o '$(ROOT)/bin/rungctl' ./tools/rungctl
	$(call install-etcd,$(ROOT))
	ln -sf ../lib/rung/releases/$(lastword $(RELEASES))/rung '$(ROOT)/bin/rung'
	umask 022 && sed 's|/usr/local/bin/rung|"$(subst &,\&,$(PREFIX))/bin/rung"|' packaging/rung.service > '$(ROOT)/lib/systemd/system/rung.service'
	umask 022 && $(RUNGCTL) completion bash > '$(ROOT)/share/bash-completion/completions/rungctl'
	umask 022 && $(RUNGCTL) completion zsh > '$(ROOT)/share/zsh/site-functions/_rungctl'
	umask 022 && $(RUNGCTL) completion fish > '$(ROOT)/share/fish/vendor_completions.d/rungctl.fish'
	install -m 644 packaging/rung.socket '$(ROOT)/lib/systemd/system'
	install -m 644 packaging/rung.bash '$(ROOT)/share/bash-completion/completions/rung'
	install -m 644 LICENSE README.md CHANGELOG.md CONTRIBUTING.md '$(ROOT)/share/doc/rung'
	install -m 644 docs/*.md '$(ROOT)/share/doc/rung/docs'

dist: ## Build an archive for each of PLATFORMS=, with checksums, in dist/
	rm -rf dist/rung-* dist/SHA256SUMS
	$(MAKE) $(PLATFORMS:%=archive-%)
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz > SHA256SUMS

# -trimpath recompiles every package, so only the archives and the images have it.
archive-%: TRIM := -trimpath
archive-%:
	$(MAKE) install ROOT=$(DIST)/rung-$(VERSION)-$* TRIM=$(TRIM) TARGET='GOOS=$(subst -, GOARCH=,$*)'
	cd $(DIST) && tar --owner=0 --group=0 --numeric-owner -czf rung-$(VERSION)-$*.tar.gz rung-$(VERSION)-$*
	rm -r $(DIST)/rung-$(VERSION)-$*

tag: ## Make the local tags with which "go get" and "go install" work at VERSION=
	@packaging/tag.sh '$(if $(filter file,$(origin VERSION)),,$(VERSION))'

test-install: ## From outside the checkout: go install, go get, the verdict on the example, and the demo from an archive
	NEWEST=$(lastword $(RELEASES)) ETCD_SERIES='$(ETCD_SERIES)' packaging/test-install.sh

publish: ## Upload dist/ as the GitHub release of the tag VERSION=; needs gh
	gh release create '$(VERSION)' --verify-tag --title 'Rung $(VERSION)' --generate-notes dist/rung-$(VERSION)-*.tar.gz dist/SHA256SUMS
