package objectstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const errNoKeys cause = "the answer holds no keys"

// containerAgents are the addresses at which ECS and EKS hand out credentials.
var containerAgents = []string{"169.254.170.2", "169.254.170.23", "fd00:ec2::23"}

// roleSource gets the temporary keys of a role from a service at endpoint. fetch is given
// the contents of tokenFile, if there is one, which its owner replaces from time to time.
func roleSource(role, endpoint, tokenFile string, fetch func(ctx context.Context, token string) (credentials.Value, error)) keySource {
	return func(ctx context.Context) (keys credentials.Value, err error) {
		var token []byte
		if tokenFile != "" {
			if token, err = limit.ReadFile(tokenFile, maxKeyFileBytes); err != nil {
				return keys, fmt.Errorf("cannot read the token of %s: %w", role, err)
			}
		}
		keys, err = fetch(ctx, strings.TrimSpace(string(token)))
		if err == nil && (keys.AccessKeyID == "" || keys.SecretAccessKey == "") {
			err = errNoKeys
		}
		if err != nil {
			return keys, fmt.Errorf("cannot get the credentials of %s: %w", role, explain(ctx, err, endpoint, keys))
		}
		return keys, nil
	}
}

func webIdentityRole(env variables, region string, over transport) (keySource, error) {
	endpoint := credentials.DefaultSTSRoleEndpoint
	if strings.HasPrefix(region, "cn-") {
		endpoint = "https://sts." + region + ".amazonaws.com.cn"
	} else if region != "" {
		endpoint = "https://sts." + region + ".amazonaws.com"
	}
	endpoint, err := env.parse(parseEndpoint, endpoint, "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL")
	client := &http.Client{Transport: over, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return roleSource("the web identity", endpoint, env.get("AWS_WEB_IDENTITY_TOKEN_FILE"), func(ctx context.Context, token string) (credentials.Value, error) {
		sts := credentials.STSWebIdentity{
			STSEndpoint: endpoint, RoleARN: env.get("AWS_ROLE_ARN"),
			GetWebIDTokenExpiry: func() (*credentials.WebIdentityToken, error) { return &credentials.WebIdentityToken{Token: token}, nil },
		}
		return sts.RetrieveWithCredContext(&credentials.CredContext{Client: client, Context: ctx})
	}), err
}

func containerRole(env variables, over transport) (keySource, error) {
	name, address := env.first("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI")
	if strings.HasSuffix(name, "RELATIVE_URI") {
		address = credentials.DefaultECSRoleEndpoint + "/" + strings.TrimPrefix(address, "/")
	}
	u, err := url.Parse(address)
	if err != nil || !isSafeForKeys(u) {
		return nil, errors.New(name + " must be an https URL, or an http URL of this machine or of the container's agent")
	}
	return roleSource("the container", u.Scheme+"://"+u.Host, env.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"), func(ctx context.Context, token string) (credentials.Value, error) {
		if token == "" {
			token = env.get("AWS_CONTAINER_AUTHORIZATION_TOKEN")
		}
		return askForKeys(ctx, over, address, "Authorization", token)
	}), nil
}

// isSafeForKeys reports whether keys from u would stay off the network, or be encrypted.
func isSafeForKeys(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname()) // a name gives no loopback address
	isLocal := address.IsLoopback() || u.Hostname() == "localhost" || slices.Contains(containerAgents, u.Hostname())
	return isHost(u) && (u.Scheme == "https" || u.Scheme == "http" && isLocal)
}

// instanceRole speaks version 2 of EC2's metadata service.
func instanceRole(env variables, over transport) (keySource, error) {
	endpoint, err := env.parse(parseEndpoint, credentials.DefaultIAMRoleEndpoint, "AWS_EC2_METADATA_SERVICE_ENDPOINT")
	return roleSource("the instance's role", endpoint, "", func(ctx context.Context, _ string) (keys credentials.Value, err error) {
		session, err := ask(ctx, over, http.MethodPut, endpoint+credentials.TokenPath, credentials.TokenRequestTTLHeader, "60")
		if err != nil {
			return keys, err
		}
		roles := endpoint + credentials.DefaultIAMSecurityCredsPath
		role, err := ask(ctx, over, http.MethodGet, roles, credentials.TokenRequestHeader, session)
		if err != nil {
			return keys, err
		}
		return askForKeys(ctx, over, roles+url.PathEscape(role), credentials.TokenRequestHeader, session)
	}), err
}

func askForKeys(ctx context.Context, over transport, address, header, value string) (credentials.Value, error) {
	var keys struct {
		AccessKeyID, SecretAccessKey, Token string
		Expiration                          time.Time
	}
	answer, err := ask(ctx, over, http.MethodGet, address, header, value)
	if err == nil && json.Unmarshal([]byte(answer), &keys) != nil {
		err = errNoKeys
	}
	return credentials.Value{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.Token, Expiration: keys.Expiration}, err
}

// ask makes a request with at most one header, and follows no redirect.
func ask(ctx context.Context, over transport, method, address, header, value string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return "", err
	}
	if value != "" {
		request.Header.Set(header, value)
	}
	answer, err := over.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode != http.StatusOK {
		return "", cause(describeStatus(answer.StatusCode))
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxKeyFileBytes))
	return strings.TrimSpace(string(body)), err
}
