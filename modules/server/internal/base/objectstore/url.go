package objectstore

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	urlForms = "write file:///DIRECTORY or s3://BUCKET/PREFIX"
	// S3 allows 1024 bytes in a key.
	maxPrefixBytes = 768
)

var (
	withScheme = regexp.MustCompile(`^(?i:[a-z][a-z0-9+.-]*://|s3:|file:)`)
	bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]+[a-z0-9]$`)
	regionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)
	hostName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)
	secretName = regexp.MustCompile(`(?i)key|secret|token|pass|sig|auth|user|x-amz`)
	plainWord  = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

	errSecretInURL = errors.New("the URL must not hold credentials; put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in the file that AWS_SHARED_CREDENTIALS_FILE names")
	errEscape      = errors.New("the URL has a % that begins no escape; write it as %25")
)

// A URL says where a store is. It is comparable, and holds no secret.
type URL struct {
	dir string

	bucket, prefix   string
	endpoint, region string
	instanceRole     bool
}

// InDirectory returns the URL of a directory, whose path must be absolute and clean.
func InDirectory(dir string) URL { return URL{dir: dir} }

// IsURL reports whether text has a scheme, and so is no file's name.
func IsURL(text string) bool { return withScheme.MatchString(text) }

// ParseURL reads file:///DIRECTORY or s3://BUCKET/PREFIX?PARAMETERS. Its errors quote no part
// of text that may be a secret.
func ParseURL(text string) (URL, error) {
	scheme, rest, _ := strings.Cut(text, ":")
	switch scheme = strings.ToLower(scheme); {
	case !IsURL(text) && strings.HasPrefix(text, "/") && isPrintable(text) && !strings.ContainsAny(text, "@?:"):
		return URL{}, fmt.Errorf("a path is not a URL; write %s", URL{dir: text})
	case !IsURL(text):
		return URL{}, errors.New("it is not a URL; " + urlForms)
	case strings.Contains(text, "#"):
		return URL{}, errors.New("the URL has a #; write it as %23")
	case scheme == "file":
		return parseFile(rest)
	case strings.Contains(text, "@"):
		return URL{}, fmt.Errorf("%w; write any other @ as %%40", errSecretInURL)
	case scheme == "s3":
		return parseS3(rest)
	case scheme == "http" || scheme == "https":
		return URL{}, fmt.Errorf("an %s URL names no bucket; write s3://BUCKET/PREFIX?endpoint=%[1]s://HOST:PORT", scheme)
	}
	return URL{}, fmt.Errorf("the scheme%s is not supported; %s, with ?endpoint= for a store other than Amazon's", quoteWord(scheme), urlForms)
}

func parseFile(rest string) (URL, error) {
	dir, err := url.PathUnescape(strings.TrimPrefix(rest, "//"))
	switch {
	case strings.Contains(rest, "?"):
		return URL{}, errors.New("a file URL takes no parameters; write a ? in its path as %3F")
	case err != nil:
		return URL{}, errEscape
	case !path.IsAbs(dir):
		return URL{}, errors.New("a file URL has three slashes and an absolute path, as in file:///var/backups/rung")
	case !isPrintable(dir):
		return URL{}, errors.New("the path has characters that cannot be printed")
	case path.Clean(dir) == "/":
		return URL{}, errors.New("the URL names the root directory; name another, as in file:///var/backups/rung")
	}
	return URL{dir: path.Clean(dir)}, nil
}

func parseS3(rest string) (u URL, err error) {
	rest, twoSlashes := strings.CutPrefix(rest, "//")
	rest, query, _ := strings.Cut(rest, "?")
	u.bucket, u.prefix, _ = strings.Cut(rest, "/")
	if u.prefix, err = url.PathUnescape(u.prefix); err != nil {
		return URL{}, errEscape
	}
	u.prefix = strings.Trim(u.prefix, "/")
	_, notAddress := netip.ParseAddr(u.bucket)
	switch {
	case !twoSlashes || u.bucket == "":
		err = errors.New("an s3 URL has two slashes and then the bucket, as in s3://BUCKET/PREFIX")
	case notAddress == nil || strings.Contains(u.bucket, ":") || strings.HasSuffix(u.bucket, ".amazonaws.com"):
		err = errors.New("the URL has an address in place of the bucket; write s3://BUCKET/PREFIX?endpoint=https://HOST:PORT")
	case len(u.bucket) > 63 || !bucketName.MatchString(u.bucket) || strings.Contains(u.bucket, "..") || strings.Contains(u.bucket, ".-") || strings.Contains(u.bucket, "-."):
		err = fmt.Errorf("the bucket's name%s is not valid; it takes 3 to 63 small letters and digits, with dots and hyphens between them", quoteWord(u.bucket))
	case len(u.prefix) > maxPrefixBytes:
		err = fmt.Errorf("the prefix is longer than %d bytes", maxPrefixBytes)
	case !isPrintable(u.prefix):
		err = errors.New("the prefix has characters that cannot be printed")
	case u.prefix == "." || u.prefix != "" && !fs.ValidPath(u.prefix):
		err = errors.New("the prefix has a part that is empty, . or ..; remove that part")
	case strings.Contains(rest, "&") && strings.Contains(rest, "="):
		err = errors.New("the URL's first parameter follows a ?, and not an &")
	default:
		err = u.setParameters(query)
	}
	if err != nil {
		return URL{}, err
	}
	return u, nil
}

func (u *URL) setParameters(query string) error {
	parameters, err := url.ParseQuery(query)
	if err != nil || strings.Contains(query, "?") {
		return errors.New("the URL's parameters are not of the form ?NAME=VALUE&NAME=VALUE")
	}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		switch value := parameters.Get(name); {
		case secretName.MatchString(name):
			err = errSecretInURL
		case len(parameters[name]) > 1:
			err = fmt.Errorf("the parameter%s is given twice", quoteWord(name))
		case name == "endpoint":
			u.endpoint, err = parseEndpoint(value)
		case name == "region":
			u.region, err = parseRegion(value)
		case name == "credentials" && value == "instance":
			u.instanceRole = true
		case name == "credentials":
			err = fmt.Errorf("credentials= takes only the word instance: %w", errSecretInURL)
		default:
			err = fmt.Errorf("the parameter%s is unknown; there are endpoint, region and credentials", quoteWord(name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// parseEndpoint returns SCHEME://HOST or SCHEME://HOST:PORT.
func parseEndpoint(text string) (string, error) {
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return "", errSecretInURL
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || !isHost(u):
		return "", errors.New("the endpoint is not of the form https://HOST or http://HOST:PORT")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return "", errors.New("the endpoint must end with its host or port; the bucket follows s3://")
	}
	return u.Scheme + "://" + u.Host, nil
}

func isHost(u *url.URL) bool {
	if port, err := strconv.ParseUint(u.Port(), 10, 16); strings.HasSuffix(u.Host, ":"+u.Port()) && (err != nil || port == 0) {
		return false
	}
	if strings.HasPrefix(u.Host, "[") {
		address, err := netip.ParseAddr(u.Hostname())
		return err == nil && address.Zone() == ""
	}
	return hostName.MatchString(u.Hostname())
}

func parseRegion(text string) (string, error) {
	if !regionName.MatchString(text) {
		return "", errors.New("the region is not a name such as us-east-1")
	}
	return text, nil
}

func isPrintable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// quoteWord returns a space and the word in quotes, or nothing if it may be a secret.
func quoteWord(word string) string {
	if len(word) > 18 || !plainWord.MatchString(word) { // an access key has 20 characters
		return ""
	}
	return " " + strconv.Quote(word)
}

// IsZero reports whether u names no store.
func (u URL) IsZero() bool { return u == URL{} }

// Dir returns the directory of a file URL, and "" for any other.
func (u URL) Dir() string { return u.dir }

// String is safe to show, and parses to u again.
func (u URL) String() string {
	if u.dir != "" {
		return "file://" + escapePath(u.dir)
	}
	if u.IsZero() {
		return ""
	}
	var parameters []string
	if u.endpoint != "" {
		parameters = append(parameters, "endpoint="+u.endpoint)
	}
	if u.region != "" {
		parameters = append(parameters, "region="+u.region)
	}
	if u.instanceRole {
		parameters = append(parameters, "credentials=instance")
	}
	return strings.TrimSuffix("s3://"+path.Join(u.bucket, escapePath(u.prefix))+"?"+strings.Join(parameters, "&"), "?")
}

var escapePath = strings.NewReplacer("%", "%25", "?", "%3F", "#", "%23", "@", "%40", "&", "%26", " ", "%20").Replace
