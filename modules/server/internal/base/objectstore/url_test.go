package objectstore_test

import (
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

var goodURLs = map[string]string{
	"file:///var/backups/":          "file:///var/backups",
	"FILE:/a//b/../my copy@2%25":    "file:///a/my%20copy%402%25",
	"s3://bucket":                   "s3://bucket",
	"S3://my.bucket-1/a/b%40é/?":    "s3://my.bucket-1/a/b%40é",
	"s3://bucket/env=prod?region=x": "s3://bucket/env=prod?region=x",

	"s3://bucket/?credentials=instance&region=eu-1&endpoint=http%3A%2F%2F[::1]:9000/": "s3://bucket?endpoint=http://[::1]:9000&region=eu-1&credentials=instance",
}

var badURLs = map[string]string{
	"":                               "is not a URL",
	"/var/my backups":                "write file:///var/my%20backups",
	"backups":                        "file:///DIRECTORY",
	"file://var/backups":             "three slashes",
	"file://~/backups":               "three slashes",
	"file://":                        "three slashes",
	"file:///":                       "root directory",
	"file:///a?b=c":                  "no parameters",
	"file:///a#b":                    "%23",
	"file:///100%":                   "%25",
	"file:///a%00":                   "cannot be printed",
	"https://store.example/bucket":   "?endpoint=https://HOST:PORT",
	"gs://bucket":                    `scheme "gs"`,
	"s3:/bucket":                     "two slashes",
	"s3:///bucket":                   "two slashes",
	"s3://store.example:9000/bucket": "address in place of the bucket",
	"s3://b.s3.amazonaws.com/a":      "address in place of the bucket",
	"s3://My_Bucket":                 `"My_Bucket" is not valid`,
	"s3://ab":                        "3 to 63",
	"s3://bucket/a//b":               "empty",
	"s3://bucket/../b":               "empty",
	"s3://bucket/a&region=x":         "follows a ?",
	"s3://bucket?regoin=x":           `"regoin" is unknown`,
	"s3://bucket?region=":            "us-east-1",
	"s3://bucket?region=a&region=b":  "twice",
	"s3://bucket?region=a?endpoint=": "NAME=VALUE",

	"s3://bucket?endpoint=store.example:9000":           "https://HOST",
	"s3://bucket?endpoint=http://store.example:99999":   "https://HOST",
	"s3://bucket?endpoint=https://store.example/bucket": "the bucket follows",

	"s3://Hidden:Hidden@bucket":                      "must not hold credentials",
	"s3://Hidden:Hid/den?Hidden@bucket":              "must not hold credentials",
	"https://Hidden:Hidden@store.example":            "must not hold credentials",
	"s3://bucket?endpoint=http://a:Hidden%40example": "must not hold credentials",
	"s3://bucket?secretAccessKey=Hidden":             "must not hold credentials",
	"s3://bucket?X-Amz-Signature=Hidden":             "must not hold credentials",
	"s3://bucket?credentials=Hidden":                 "must not hold credentials",
	"s3://bucket?sk=Hidden":                          `"sk" is unknown`,
	"s3://bucket?HiddenHiddenHiddenHidden":           "is unknown",
	"s3://bucket?a=Hidden%":                          "NAME=VALUE",
	"s3://Hidden:Hidden/bucket":                      "address",
	"file://Hidden:Hidden@host/a":                    "three slashes",
	"Hidden:Hidden@bucket":                           "is not a URL",
}

func TestURLsAreReadOrTheirFaultIsNamed(t *testing.T) {
	for text, want := range goodURLs {
		if u, err := objectstore.ParseURL(text); err != nil || u.String() != want {
			t.Errorf("%s: got %s, %v, want %s", text, u, err, want)
		}
	}
	for text, want := range badURLs {
		t.Run(text, func(t *testing.T) {
			_, err := objectstore.ParseURL(text)
			expectFailure(t, err, want)
		})
	}
}

func TestFileNamesAreNoURLs(t *testing.T) {
	for text, want := range map[string]bool{"s3:/bucket": true, "gs://b": true, "file:a": true, "backup-10:30.db": false, "./s3://a": false, "-": false} {
		if objectstore.IsURL(text) != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for _, samples := range []map[string]string{goodURLs, badURLs} {
		for text := range samples {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := objectstore.ParseURL(text)
		if err != nil {
			if !u.IsZero() || strings.ContainsAny(err.Error(), "\x00\n\x1b") {
				t.Fatalf("%#v, %q", u, err)
			}
			return
		}
		if again, err := objectstore.ParseURL(u.String()); again != u || u.IsZero() || !objectstore.IsURL(text) || strings.Contains(u.String(), "@") {
			t.Fatalf("%#v is shown as %s, which is read as %#v, %v", u, u, again, err)
		}
	})
}
