// Package admin is Rung's own gRPC service, which shows and steers a cluster's
// version. It is served on the client port, with the same TLS and credentials
// as etcd's API:
//
//	status, err := admin.NewClient(etcdClient.ActiveConnection()).Status(ctx)
//
// Each message is a JSON document inside a google.protobuf.BytesValue. Fields
// are only ever added, so any release can talk to any other. The descriptor
// is written by hand, because released builds read only this JSON: generated
// stubs would add nearly 400 lines, and each call would still need its encoding.
package admin
