package scenarios

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// must fails the spec on an error.
func must(err error) {
	ginkgo.GinkgoHelper()
	if err != nil {
		ginkgo.Fail(err.Error())
	}
}

// got returns the value of a call, and fails the spec on its error.
func got[T any](value T, err error) T {
	ginkgo.GinkgoHelper()
	must(err)
	return value
}

// errorOf drops the result of a call.
func errorOf[T any](_ T, err error) error { return err }

// succeeds requires exit status 0, and returns the output.
func succeeds(exit cluster.Exit) string {
	ginkgo.GinkgoHelper()
	gomega.Expect(exit.Code).To(gomega.Equal(0), "%s", exit)
	return exit.Output
}

// refuses requires exit status 1, and a line with all the words.
func refuses(exit cluster.Exit, words ...string) {
	ginkgo.GinkgoHelper()
	gomega.Expect(exit.Code).To(gomega.Equal(1), "%s", exit)
	gomega.Expect(exit.Output).To(haveLineWith(words...))
}

// exitWith matches an exit by its status, and by words that share a line.
func exitWith(code int, words ...string) gomega.OmegaMatcher {
	return gomega.And(gomega.HaveField("Code", code), gomega.HaveField("Output", haveLineWith(words...)))
}

// haveLineWith matches text of which one line has all the words, in any order
// and case.
func haveLineWith(words ...string) gomega.OmegaMatcher {
	matchers := make([]gomega.OmegaMatcher, len(words))
	for i, word := range words {
		matchers[i] = gomega.MatchRegexp("(?i)" + regexp.QuoteMeta(word))
	}
	return gomega.WithTransform(func(text string) []string { return strings.Split(text, "\n") }, gomega.ContainElement(gomega.And(matchers...)))
}

// decode reads the JSON document with which a tool's output begins.
func decode[T any](output string) (document T) {
	ginkgo.GinkgoHelper()
	gomega.Expect(json.NewDecoder(strings.NewReader(output)).Decode(&document)).To(gomega.Succeed(), output)
	return document
}
