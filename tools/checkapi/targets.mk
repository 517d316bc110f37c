# The guard of what users rely on. CONTRIBUTING.md describes it.

.PHONY: check-api test-check-api

check-api: test-binaries earlier ## Fail if a Go name, flag, command or route of the released commit is gone or changed
	cd tools/checkapi && GOWORK=off go run . -earlier='$(CURDIR)/$(EARLIER)' -current='$(CURDIR)'

test-check-api: earlier ## Show that check-api reports a planted break of each kind
	cd tools/checkapi && GOWORK=off RUNG_RELEASED='$(CURDIR)/$(EARLIER)' go test -count=1 .
