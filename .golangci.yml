version: "2"

run:
  timeout: 20m
  relative-path-mode: cfg

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errorlint:
      # Plain comparison is how the Raft libraries recognise their sentinels.
      comparison: false
    # Product code reaches its machine through core/host, or a simulator would not see it.
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^os\.(OpenFile|Create|WriteFile|Truncate|CopyFS)$', msg: write through host.Files}
        - {pattern: '^(os\.File\.Sync|(syscall|unix)\.(Fsync|Fdatasync))$', msg: sync through host.File}
        - {pattern: '^(net|tls)\.(Listen(Config|TCP|Unix)?|Dial.*)$', msg: listen and dial through host.Host}
        - {pattern: '^http\.(Get|Post|DefaultClient|DefaultTransport|ListenAndServe)$', msg: listen and dial through host.Host}
        - {pattern: '^(os\.(Exit|Args|Environ|Getenv|LookupEnv|Stdout|Stderr)|log\.Fatal.*|fmt\.Print.*|signal\.Notify.*)$', msg: only server.Main may use the process}
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: unreachable-code
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      dot-import-whitelist: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega]

    # The direction of imports between modules.
    depguard:
      rules:
        core:
          files: ["**/modules/core/**"]
          list-mode: strict
          allow: [$gostd, github.com/coreos/go-semver, github.com/rungkv/rung/modules/core]
        plug-ins:
          files: ["**/modules/backend-*/**", "**/modules/consensus-*/**"]
          deny:
            - {pkg: github.com/rungkv/rung/modules/server, desc: a plug-in imports only core}
            - {pkg: github.com/rungkv/rung/modules/backend-, desc: a plug-in imports only core}
            - {pkg: github.com/rungkv/rung/modules/consensus-, desc: a plug-in imports only core}
        server:
          files: ["**/modules/server/**", "!**/modules/server/cmd/**"]
          deny:
            - {pkg: github.com/rungkv/rung/modules/backend-, desc: only cmd/rung picks engines}
            - {pkg: github.com/rungkv/rung/modules/consensus-, desc: only cmd/rung picks engines}
        product:
          files: ["**/modules/**"]
          deny:
            - {pkg: github.com/rungkv/rung/conformance, desc: the product does not depend on its suite}
            - {pkg: github.com/rungkv/rung/internal, desc: the product does not depend on its suite's harness}
            - {pkg: github.com/rungkv/rung/tools, desc: the product does not depend on its tools}
            - {pkg: go.etcd.io/etcd/server, desc: the product takes only etcd's API}
        bbolt:
          files: ["**/modules/**", "!**/modules/backend-bbolt/**", "!**/internal/state/backup/**"]
          deny:
            - {pkg: go.etcd.io/bbolt, desc: only its backend and the backup codec use bbolt}

        # The server's layers. Each imports only itself and those below it.
        front-layer:
          files: ["**/modules/server/internal/front/**"]
          list-mode: lax
          allow:
            - github.com/rungkv/rung/modules/server/internal/front
            - github.com/rungkv/rung/modules/server/internal/cluster
            - github.com/rungkv/rung/modules/server/internal/state
            - github.com/rungkv/rung/modules/server/internal/disk
            - github.com/rungkv/rung/modules/server/internal/format
            - github.com/rungkv/rung/modules/server/internal/base
            - github.com/rungkv/rung/modules/server/internal/release
          deny: &upward
            - {pkg: github.com/rungkv/rung/modules/server/internal, desc: a layer imports only itself and those below it}
        cluster-layer:
          files: ["**/modules/server/internal/cluster/**"]
          list-mode: lax
          allow:
            - github.com/rungkv/rung/modules/server/internal/cluster
            - github.com/rungkv/rung/modules/server/internal/state
            - github.com/rungkv/rung/modules/server/internal/disk
            - github.com/rungkv/rung/modules/server/internal/format
            - github.com/rungkv/rung/modules/server/internal/base
            - github.com/rungkv/rung/modules/server/internal/release
          deny: *upward
        state-layer:
          files: ["**/modules/server/internal/state/**"]
          list-mode: lax
          allow:
            - github.com/rungkv/rung/modules/server/internal/state
            - github.com/rungkv/rung/modules/server/internal/disk
            - github.com/rungkv/rung/modules/server/internal/format
            - github.com/rungkv/rung/modules/server/internal/base
            - github.com/rungkv/rung/modules/server/internal/release
          deny: *upward
        disk-layer:
          files: ["**/modules/server/internal/disk/**"]
          list-mode: lax
          allow:
            - github.com/rungkv/rung/modules/server/internal/disk
            - github.com/rungkv/rung/modules/server/internal/format
            - github.com/rungkv/rung/modules/server/internal/base
            - github.com/rungkv/rung/modules/server/internal/release
          deny: *upward
        format-layer:
          files: ["**/modules/server/internal/format/**"]
          list-mode: lax
          allow:
            - github.com/rungkv/rung/modules/server/internal/format
            - github.com/rungkv/rung/modules/server/internal/base
            - github.com/rungkv/rung/modules/server/internal/release
          deny: *upward
        base-layer:
          files: ["**/modules/server/internal/base/**"]
          list-mode: lax
          allow:
            - github.com/rungkv/rung/modules/server/internal/base
            - github.com/rungkv/rung/modules/server/internal/release
          deny: *upward
        release-layer:
          files: ["**/modules/server/internal/release/**"]
          list-mode: lax
          allow:
            - github.com/rungkv/rung/modules/server/internal/release
          deny: *upward
        deterministic-state:
          files: ["**/modules/server/internal/state/**", "!$test", "!**/*test/*.go"]
          deny:
            - {pkg: time, desc: apply reads no clock}
            - {pkg: math/rand, desc: apply uses no randomness}
            - {pkg: crypto/rand, desc: apply uses no randomness}
            - {pkg: flag, desc: apply reads no flag}
            - {pkg: net$, desc: apply uses no network}
            - {pkg: net/http, desc: apply uses no network}
            - {pkg: google.golang.org/grpc$, desc: apply uses no network}

  exclusions:
    rules:
      - {linters: [forbidigo], path-except: '^modules/'}
      - {linters: [forbidigo], path: '_test\.go$|test/'}
      # These are the real machine and the real process.
      - {linters: [forbidigo], path: '^modules/(core/host/|server/main\.go|server/internal/base/(failpoint/kill|logging/output)\.go)'}
      # etcd is a real process, which sees only the real machine's files and sockets.
      - {linters: [forbidigo], path: '^modules/server/internal/cluster/etcdchild/'}

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
