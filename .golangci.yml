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
            - {pkg: github.com/rungkv/rung/tools, desc: the product does not depend on its tools}
            - {pkg: go.etcd.io/etcd/server, desc: the product takes only etcd's API}
        bbolt:
          files: ["**/modules/**", "!**/modules/backend-bbolt/**", "!**/internal/backup/**"]
          deny:
            - {pkg: go.etcd.io/bbolt, desc: only its backend and the backup codec use bbolt}

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
