// Package connect reaches a cluster with etcdctl's flags and variables.
package connect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/term"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"go.etcd.io/etcd/client/pkg/v3/srv"

	"github.com/rungkv/rung/modules/server/admin"
)

// Flags holds the connection settings.
type Flags struct {
	// CommandTimeout bounds one short call.
	CommandTimeout time.Duration

	set    *pflag.FlagSet
	spec   clientv3.ConfigSpec
	secure clientv3.SecureConfig
	auth   clientv3.AuthConfig

	domain, serviceName string
	insecureDiscovery   bool
}

// Register adds the connection flags to a command's.
func Register(to *pflag.FlagSet) *Flags {
	f := &Flags{set: pflag.NewFlagSet("connection", pflag.ContinueOnError)}
	f.set.StringSliceVar(&f.spec.Endpoints, "endpoints", []string{"127.0.0.1:2379"}, "client URLs of one or more members")
	f.set.StringVarP(&f.domain, "discovery-srv", "d", "", "domain whose SRV records list the endpoints")
	f.set.StringVar(&f.serviceName, "discovery-srv-name", "", "suffix of those records' names")
	f.set.BoolVar(&f.insecureDiscovery, "insecure-discovery", true, "also use the records of endpoints without TLS")
	f.set.DurationVar(&f.spec.DialTimeout, "dial-timeout", 2*time.Second, "time allowed for connecting")
	f.set.DurationVar(&f.CommandTimeout, "command-timeout", 5*time.Second, "time allowed for one short call")
	f.set.DurationVar(&f.spec.KeepAliveTime, "keepalive-time", 2*time.Second, "idle time after which the connection is probed")
	f.set.DurationVar(&f.spec.KeepAliveTimeout, "keepalive-timeout", 6*time.Second, "time allowed for the answer to a probe")
	f.set.StringVar(&f.secure.Cacert, "cacert", "", "CA bundle that verifies the members")
	f.set.StringVar(&f.secure.Cert, "cert", "", "client certificate")
	f.set.StringVar(&f.secure.Key, "key", "", "key of the client certificate")
	f.set.BoolVar(&f.secure.InsecureTransport, "insecure-transport", true, "use no TLS unless an endpoint or a certificate asks for it")
	f.set.BoolVar(&f.secure.InsecureSkipVerify, "insecure-skip-tls-verify", false, "do not verify the members' certificates")
	f.set.StringVar(&f.auth.Username, "user", "", "user[:password]; a missing password is asked for")
	f.set.StringVar(&f.auth.Password, "password", "", "password, if --user holds only the name")
	f.set.StringVar(&f.auth.Token, "auth-jwt-token", "", "token to use instead of a user and password")
	to.AddFlagSet(f.set)
	return f
}

// ReadEnvironment takes each flag that was not given from its ETCDCTL_
// variable, if that is set.
func (f *Flags) ReadEnvironment() error {
	var errs []error
	f.set.VisitAll(func(flag *pflag.Flag) {
		name := "ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed {
			if err := f.set.Set(flag.Name, value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	return errors.Join(errs...)
}

// Config returns the settings for etcd's client. It may ask for a password.
func (f *Flags) Config() (clientv3.Config, error) {
	if err := errors.Join(f.completeCredentials(), f.discover()); err != nil {
		return clientv3.Config{}, err
	}
	spec := f.spec
	spec.Secure, spec.Auth = &f.secure, &f.auth
	cfg, err := clientv3.NewClientConfig(&spec, zap.NewNop())
	if err != nil {
		return clientv3.Config{}, fmt.Errorf("read --cacert, --cert and --key: %w", err)
	}
	cfg.Logger = zap.NewNop()
	return *cfg, nil
}

// OneByOne returns the same settings for each of several endpoints alone. It follows a dial,
// which has completed them.
func (f *Flags) OneByOne() (each []*Flags) {
	if len(f.spec.Endpoints) == 1 {
		return nil
	}
	for _, endpoint := range f.spec.Endpoints {
		one := *f
		one.spec.Endpoints, one.domain = []string{endpoint}, ""
		each = append(each, &one)
	}
	return each
}

// discover takes the endpoints from DNS, if there is a domain.
func (f *Flags) discover() error {
	if f.domain == "" {
		return nil
	}
	if f.set.Changed("endpoints") {
		return errors.New("set only one of --endpoints and --discovery-srv")
	}
	found, err := srv.GetClient("etcd-client", f.domain, f.serviceName)
	if err != nil {
		return fmt.Errorf("--discovery-srv: %w", err)
	}
	f.spec.Endpoints = nil
	for _, endpoint := range found.Endpoints {
		if f.insecureDiscovery || strings.HasPrefix(endpoint, "https:") {
			f.spec.Endpoints = append(f.spec.Endpoints, strings.Replace(endpoint, ".:", ":", 1))
		}
	}
	if len(f.spec.Endpoints) == 0 {
		return fmt.Errorf("--discovery-srv: %s lists no endpoint with TLS, and --insecure-discovery is off", f.domain)
	}
	if !f.insecureDiscovery && f.secure.Cacert == "" {
		// Whoever can forge a record can also get a certificate for a name of their own.
		f.secure.ServerName = f.domain
	}
	return nil
}

func (f *Flags) completeCredentials() error {
	if f.auth.Username == "" || f.auth.Password != "" {
		return nil
	}
	if user, password, both := strings.Cut(f.auth.Username, ":"); both {
		f.auth.Username, f.auth.Password = user, password
		return nil
	}
	stdin := int(os.Stdin.Fd())
	if !term.IsTerminal(stdin) {
		return errors.New("--user has no password: give user:password, --password or ETCDCTL_PASSWORD")
	}
	fmt.Fprint(os.Stderr, "Password: ")
	password, err := term.ReadPassword(stdin)
	fmt.Fprintln(os.Stderr)
	f.auth.Password = string(password)
	return err
}

// Session is an open connection to a cluster.
type Session struct {
	Etcd  *clientv3.Client
	Admin *admin.Client
}

// Dial connects and logs in. The caller closes the session.
func (f *Flags) Dial(ctx context.Context) (*Session, error) {
	cfg, err := f.Config()
	if err != nil {
		return nil, err
	}
	return dial(ctx, cfg)
}

// DialForStatus is Dial for a command that only asks for the status. A login needs
// a quorum, so if none is given in time, the password goes with each call instead.
func (f *Flags) DialForStatus(ctx context.Context) (*Session, error) {
	cfg, err := f.Config()
	if err != nil {
		return nil, err
	}
	session, err := dial(ctx, cfg)
	if cfg.Username == "" || !Unanswered(err) {
		return session, err
	}
	user, password := cfg.Username, cfg.Password
	cfg.Username, cfg.Password = "", ""
	cfg.DialOptions = append(cfg.DialOptions, grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return invoke(admin.WithPassword(ctx, user, password), method, request, reply, conn, options...)
		}))
	return dial(ctx, cfg)
}

// DialOne connects to one of cfg's endpoints, and logs in.
func DialOne(ctx context.Context, cfg clientv3.Config, endpoint string) (*Session, error) {
	cfg.Endpoints = []string{endpoint}
	return dial(ctx, cfg)
}

// DialWithoutLogin connects to one of cfg's endpoints, and leaves logging in to the caller.
func DialWithoutLogin(ctx context.Context, cfg clientv3.Config, endpoint string) (*Session, error) {
	cfg.Endpoints, cfg.Username, cfg.Password, cfg.Token = []string{endpoint}, "", "", ""
	return dial(ctx, cfg)
}

// Unanswered reports whether a call failed for lack of an answer, in any of the
// forms that etcd's client gives to that.
func Unanswered(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	return code == codes.Unavailable || code == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded)
}

func dial(ctx context.Context, cfg clientv3.Config) (*Session, error) {
	cfg.Context = ctx
	client, err := clientv3.New(cfg)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", strings.Join(cfg.Endpoints, ","), err)
	}
	return &Session{Etcd: client, Admin: admin.NewClient(client.ActiveConnection())}, nil
}

// Close ends the connection.
func (s *Session) Close() { _ = s.Etcd.Close() }
