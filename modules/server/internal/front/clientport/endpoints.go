package clientport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

// endpoint is one address. URLs that differ only in their use of TLS share it.
type endpoint struct {
	net.Listener
	// tls is nil unless the address takes TLS, and plain says that it does without.
	tls                    *tlsconfig.Source
	plain                  bool
	servesGRPC, servesHTTP bool
}

func bindAll(options Options) (endpoints []*endpoint, err error) {
	bound := map[string]*endpoint{}
	bind := func(u url.URL, servesGRPC, servesHTTP bool) (err error) {
		secure := u.Scheme == "https" || u.Scheme == "unixs"
		if secure && options.TLS == nil {
			return fmt.Errorf("cannot listen on %s without a certificate; set --cert-file and --key-file, or --auto-tls", u.String())
		}
		e := bound[u.Host+u.Path]
		if anyPort := u.Port() == "0" && u.Scheme != "unix" && u.Scheme != "unixs"; e == nil || anyPort {
			e = &endpoint{servesGRPC: servesGRPC, servesHTTP: servesHTTP}
			if e.Listener, err = options.Sockets.Bind(options.Host, u); err != nil {
				return err
			}
			bound[u.Host+u.Path], endpoints = e, append(endpoints, e)
		}
		if secure {
			e.tls = options.TLS
		} else {
			e.plain = true
		}
		return nil
	}
	for _, u := range options.URLs {
		err = errors.Join(err, bind(u, true, len(options.HTTPURLs) == 0))
	}
	for _, u := range options.HTTPURLs {
		err = errors.Join(err, bind(u, false, true))
	}
	if err != nil {
		for _, e := range endpoints {
			_ = e.Close()
		}
		return nil, err
	}
	if len(endpoints) == 0 {
		return nil, errors.New("there is no URL to listen on")
	}
	return endpoints, nil
}

// wantsTLS reports whether a new connection has to begin with a TLS handshake.
func (e *endpoint) wantsTLS(c *conn) (bool, error) {
	if e.tls == nil || !e.plain {
		return e.tls != nil, nil
	}
	const handshakeRecord = 0x16
	first, err := c.readAhead(1)
	return first[0] == handshakeRecord, err
}

// serverConfig returns the TLS settings for one connection, and has the handshake
// note in c whether its client could speak HTTP/1.1 too.
func (e *endpoint) serverConfig(c *conn) *tls.Config {
	protocols := []string{"h2", "http/1.1"}
	if !e.servesGRPC {
		protocols = protocols[1:]
	}
	config := e.tls.Server(protocols...)
	forClient := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		c.offeredHTTP1 = slices.Contains(hello.SupportedProtos, "http/1.1")
		return forClient(hello)
	}
	return config
}
