// Package api is the gRPC front of a member: the server's options, which calls
// it admits, and etcd's KV and Maintenance services. The other services live
// with the state that they serve.
//
// Errors are the values in etcd's rpctypes, unwrapped, because clients match
// their exact text.
package api
