// Package clientport serves gRPC and HTTP on the same URLs, and stops without
// failing a request.
//
// Each connection is sorted once, on its own goroutine and under a deadline:
// after any TLS handshake, one that opens with the HTTP/2 preface belongs to the
// grpc.Server from then on, and any other to net/http. gRPC has to own its
// connections, since only then does a stop send GOAWAY.
//
// The exception is a TLS client that offers both h2 and http/1.1. It may be curl, a
// browser, a proxy or a gRPC library. net/http serves it, and relays its gRPC calls.
//
// A gRPC client sends no call until it has the server's SETTINGS frame. Two
// things rest on that:
//
//   - Until [Port.Admit], gRPC connections wait unanswered. Balancers see them as
//     connecting, send calls elsewhere, and have no back-off to sit out later.
//   - A connection that [Port.Drain] closes before gRPC has answered it carries
//     no call. One that gRPC has answered gets GOAWAY.
package clientport
