package past

import (
	"bytes"
	"testing"

	"github.com/rungkv/rung/modules/server/admin"
)

func TestNamespaceOf(t *testing.T) {
	for path, want := range map[string]string{
		"namespaces/shop":                       "shop",
		"secrets/shop/a.b":                      "shop",
		"secrets/shop2/a":                       "shop2",
		"secrets/other/shop":                    "other",
		"services/specs/shop/web":               "shop",
		"services/endpoints/shop/web":           "shop",
		"services/specs/specs/web":              "specs",
		"example.com/widgets/shop/w":            "shop",
		"example.com/shop/cluster-wide":         "",
		"example.com/gadgets/shop":              "",
		"apiregistration.k8s.io/apiservices/v1": "",
		"clusterroles/shop":                     "",
		"minions/shop":                          "",
		"services/specs/shop":                   "",
		"secrets/shop/a/b/c/d":                  "",
		"namespaces":                            "",
		"":                                      "",
	} {
		if got := string(namespaceOf([]byte(path))); got != want {
			t.Errorf("%q is in the namespace %q, want %q", path, got, want)
		}
	}
}

func FuzzSelection(f *testing.F) {
	f.Add([]byte("/registry/"), "shop", []byte("/registry/a.b/c/shop/d"))
	f.Add([]byte("a\xff"), "", []byte("a\xff\xff"))
	f.Add([]byte("\xff"), "", []byte("b"))
	f.Add([]byte{}, "", []byte{0})
	f.Fuzz(func(t *testing.T, prefix []byte, namespace string, key []byte) {
		s := admin.Selection{Prefix: prefix, Namespace: namespace}
		inSpan := spanOf(admin.KeysRequest{Selection: s}).Contains(key)
		if inSpan != bytes.HasPrefix(key, prefix) {
			t.Errorf("the span has the key: %v", inSpan)
		}
		if selects(s)(key) && (!inSpan || !bytes.Contains(key, []byte(namespace))) {
			t.Error("a key outside the selection is selected")
		}
	})
}
