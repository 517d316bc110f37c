# Installation and release archives. The root Makefile includes this file.

PREFIX    ?= /usr/local
PLATFORMS := linux-amd64 linux-arm64 darwin-arm64
VERSION   ?= $(shell git describe --always --dirty 2>/dev/null || echo unknown)
ROOT      := $(DESTDIR)$(PREFIX)

.PHONY: install dist

# rungctl demo finds the releases in ../lib/rung/releases.
install: rungctl ## Install under PREFIX (/usr/local)
	mkdir -p '$(ROOT)/bin' '$(ROOT)/lib/systemd/system' '$(ROOT)/share/doc/rung' \
		'$(ROOT)/share/bash-completion/completions' '$(ROOT)/share/zsh/site-functions' '$(ROOT)/share/fish/vendor_completions.d'
	set -e; for release in $(RELEASES); do \
		$(TARGET) go build -ldflags "$(LDFLAGS) -X $(STAMP).stamp=$$release" -o "$(ROOT)/lib/rung/releases/$$release/rung" $(SERVER); \
	done
	$(TARGET) go build -ldflags '$(LDFLAGS)' -o '$(ROOT)/bin/rungctl' ./tools/rungctl
	ln -sf ../lib/rung/releases/$(lastword $(RELEASES))/rung '$(ROOT)/bin/rung'
	sed 's|/usr/local|$(PREFIX)|' packaging/rung.service > '$(ROOT)/lib/systemd/system/rung.service'
	bin/rungctl completion bash > '$(ROOT)/share/bash-completion/completions/rungctl'
	bin/rungctl completion zsh > '$(ROOT)/share/zsh/site-functions/_rungctl'
	bin/rungctl completion fish > '$(ROOT)/share/fish/vendor_completions.d/rungctl.fish'
	cp packaging/rung.bash '$(ROOT)/share/bash-completion/completions/rung'
	cp -R LICENSE README.md docs '$(ROOT)/share/doc/rung'

dist: ## Build an archive for each platform, with checksums, in dist/
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=rung-$(VERSION)-$$platform; \
		$(MAKE) install ROOT=dist/$$name TARGET="GOOS=$${platform%-*} GOARCH=$${platform#*-}"; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz > SHA256SUMS
