package objectstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// A cause is an error whose text is safe to show, and the same each time.
type cause string

func (c cause) Error() string { return string(c) }

const (
	errStalled cause = "no byte has moved for 15s"
	errNotS3   cause = "the answer is not that of an S3 service; check the endpoint and its port"

	storeIsFull = "the store is full, or the bucket is at its quota"
	tokenIsBad  = "the session token is not valid, or has expired"
	storeIsBusy = "the store is overloaded or unavailable"
)

// meanings explains the codes of S3's errors.
var meanings = map[string]string{
	"NoSuchBucket":                   "the bucket does not exist",
	"AccessDenied":                   "access is denied; check the credentials' permissions",
	"InvalidAccessKeyId":             "the store does not know the access key",
	"SignatureDoesNotMatch":          "the secret key is wrong",
	"ExpiredToken":                   tokenIsBad,
	"InvalidToken":                   tokenIsBad,
	"InvalidTokenId":                 tokenIsBad,
	"RequestTimeTooSkewed":           "this machine's clock is too far from the store's",
	"XMinioStorageFull":              storeIsFull,
	"XMinioAdminBucketQuotaExceeded": storeIsFull,
	"QuotaExceeded":                  storeIsFull,
	"InsufficientStorage":            storeIsFull,
	"SlowDown":                       storeIsBusy,
	"SlowDownRead":                   storeIsBusy,
	"SlowDownWrite":                  storeIsBusy,
	"ServiceUnavailable":             storeIsBusy,
	"ConditionalRequestConflict":     "another request for the same object was in progress",
	"BadDigest":                      "the object was damaged on its way",
	"NotImplemented":                 "the store lacks a part of S3 that is needed, such as conditional writes",
}

// explain puts the failure of a request to endpoint into this package's own words. Those of
// a store or a library may hold credentials, the names of objects, ports or times.
func explain(ctx context.Context, err error, endpoint string, keys credentials.Value) error {
	if ctx.Err() != nil {
		if context.Cause(ctx) != errStalled {
			return ctx.Err()
		}
		err = errStalled
	}
	if answer, ok := errors.AsType[minio.ErrorResponse](err); ok {
		return explainAnswer(answer, keys)
	}
	if answer, ok := errors.AsType[credentials.ErrorResponse](err); ok && isShowable(answer.STSError.Code, keys) {
		return fmt.Errorf("%s refuses with %s", endpoint, answer.STSError.Code)
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "proxyconnect" {
		endpoint = "the proxy for " + endpoint
	}
	return fmt.Errorf("%s: %w", endpoint, explainConnection(err))
}

// isFromS3 is false of an error that the library has made up from a bare status.
func isFromS3(answer minio.ErrorResponse) bool {
	return answer.XMLName.Local != "" || answer.StatusCode == 0 // as for one object of a batch
}

func explainAnswer(answer minio.ErrorResponse, keys credentials.Value) error {
	code := answer.Code
	if !isFromS3(answer) || !isShowable(code, keys) {
		code = describeStatus(answer.StatusCode)
	}
	meaning, known := meanings[code]
	switch {
	case slices.Contains([]string{"AuthorizationHeaderMalformed", "InvalidRegion", "PermanentRedirect", "IllegalLocationConstraintException"}, code):
		meaning = "the bucket is in another region; set region= in the URL"
		if isShowable(answer.Region, keys) {
			meaning = fmt.Sprintf("the bucket is in another region; set region=%s in the URL", answer.Region)
		}
	case known:
	case answer.StatusCode == http.StatusInsufficientStorage:
		meaning = storeIsFull
	case answer.StatusCode == http.StatusForbidden || answer.StatusCode == http.StatusUnauthorized:
		meaning = meanings["AccessDenied"]
	case answer.StatusCode == http.StatusNotFound:
		meaning = "the bucket does not exist, or the endpoint is no S3 service"
	case answer.StatusCode == http.StatusRequestEntityTooLarge:
		meaning = "the store, or a proxy before it, limits the size of a request"
	case strings.Contains(answer.Message, "HTTPS"): // Go's and nginx's answer to plain HTTP
		meaning = "the endpoint demands TLS; change its http to https"
	case strings.Contains(answer.Message, "API port"): // MinIO's console
		meaning = string(errNotS3)
	case answer.StatusCode >= http.StatusInternalServerError:
		meaning = "the store has failed"
	default:
		meaning = "the store refuses the request"
	}
	return fmt.Errorf("%s (%s)", meaning, code)
}

var codeOrRegion = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]*$`)

// isShowable reports whether a word of a store's is fit for a log.
func isShowable(word string, keys credentials.Value) bool {
	return len(word) <= 48 && codeOrRegion.MatchString(word) && !slices.ContainsFunc([]string{keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken},
		func(secret string) bool { return secret != "" && strings.Contains(word, secret) })
}

func describeStatus(status int) string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)))
}

func explainConnection(err error) error {
	if known, ok := errors.AsType[cause](err); ok {
		return known
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		if lookup.IsNotFound {
			return cause("no such host")
		}
		return cause("the lookup of its name fails")
	}
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return cause("its TLS certificate is from an unknown authority; name that authority's file in AWS_CA_BUNDLE")
	case errors.As(err, new(x509.HostnameError)):
		return cause("its TLS certificate is for another host")
	case isInvalid && invalid.Reason == x509.Expired:
		return cause("its TLS certificate has expired, or this machine's clock is wrong")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return cause("its TLS certificate is not valid")
	case errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, new(tls.RecordHeaderError)):
		return cause("it does not speak TLS; check its port, or change https to http")
	case isCutOff(err):
		return cause("the connection was closed before the answer was complete")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		if inner, ok := errors.AsType[*net.OpError](failed.Err); ok {
			failed = inner
		}
		return failed.Err // without the addresses
	}
	return errNotS3
}

// isCutOff covers the ways in which one break shows, depending on its moment. Two have no type.
func isCutOff(err error) bool {
	return slices.ContainsFunc([]error{io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed, syscall.ECONNRESET, syscall.EPIPE},
		func(kind error) bool { return errors.Is(err, kind) }) ||
		strings.Contains(err.Error(), "closed by foreign host") || strings.Contains(err.Error(), "server closed idle connection")
}
