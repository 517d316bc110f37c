package example_test

import (
	"testing"

	"github.com/rungkv/rung/conformance/example"
	"github.com/rungkv/rung/conformance/verdict"
)

func TestRung(t *testing.T) { verdict.Backend(t, example.Driver{}) }
