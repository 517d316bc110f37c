package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// maxNesting bounds the decoder's recursion. The server has a lower limit for
// transactions.
const maxNesting = 1000

// codec writes etcd's JSON: proto field names, no zero values, no spaces.
type codec struct{ runtime.JSONPb }

func newCodec() *codec {
	return &codec{runtime.JSONPb{
		MarshalOptions:   protojson.MarshalOptions{UseProtoNames: true},
		UnmarshalOptions: protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxNesting},
	}}
}

func (c *codec) Marshal(value any) ([]byte, error) {
	if chunk, ok := value.(map[string]proto.Message); ok {
		if failure, ok := chunk["error"].(*statuspb.Status); ok {
			return marshalStreamError(status.FromProto(failure))
		}
	}
	if chunk, ok := value.(map[string]any); ok && len(chunk) == 1 && chunk["result"] != nil {
		result, err := c.Marshal(chunk["result"])
		return slices.Concat([]byte(`{"result":`), result, []byte("}")), err
	}
	message, ok := value.(proto.Message)
	if !ok {
		return c.JSONPb.Marshal(value)
	}
	spaced, err := c.MarshalOptions.Marshal(message)
	if err != nil {
		return nil, err
	}
	return compact(spaced)
}

// NewDecoder limits each message, not the stream. It also makes a bad message
// end the call: the stubs for streams would just stop reading.
func (c *codec) NewDecoder(r io.Reader) runtime.Decoder {
	body, ok := r.(*requestBody)
	if !ok {
		return c.JSONPb.NewDecoder(r)
	}
	allowance := &io.LimitedReader{R: body}
	decoder := c.JSONPb.NewDecoder(allowance)
	return runtime.DecoderFunc(func(message any) error {
		if c.decodeWhole(body, message) {
			return nil
		}
		allowance.N = body.limit + 1
		err := decoder.Decode(message)
		switch {
		case err == nil:
		case allowance.N == 0:
			body.fail(rpctypes.ErrGRPCRequestTooLarge)
		case !errors.Is(err, io.EOF):
			body.fail(status.Error(codes.InvalidArgument, err.Error()))
		}
		return err
	})
}

// decodeWhole takes a body that is in memory and holds one good message, which then needs
// no search for its end. It leaves any other body as it was.
func (c *codec) decodeWhole(body *requestBody, into any) bool {
	message, ok := into.(proto.Message)
	whole := body.whole
	body.whole = nil
	if !ok || len(whole) == 0 {
		return false
	}
	if c.UnmarshalOptions.Unmarshal(whole, message) != nil {
		proto.Reset(message)
		return false
	}
	body.end()
	return true
}

// streamError prefers the reason for which the gateway itself ended a call.
func streamError(ctx context.Context, err error) *status.Status {
	if reason, ok := status.FromError(context.Cause(ctx)); ok && reason != nil {
		return reason
	}
	return status.Convert(err)
}

// writeError answers a failed unary call. Like marshalStreamError, it sends the
// fields of etcd 3.5 and of 3.6 together, so that a parser of either works.
func writeError(ctx context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
	failure := streamError(ctx, err)
	body, _ := json.Marshal(struct { // strings and numbers always encode
		Error   string     `json:"error"`
		Code    codes.Code `json:"code"`
		Message string     `json:"message"`
	}{failure.Message(), failure.Code(), failure.Message()})
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(runtime.HTTPStatusFromCode(failure.Code()))
	_, _ = w.Write(body)
}

func marshalStreamError(failure *status.Status) ([]byte, error) {
	type details struct {
		GRPCCode   codes.Code `json:"grpc_code"`
		HTTPCode   int        `json:"http_code"`
		Code       codes.Code `json:"code"`
		Message    string     `json:"message"`
		HTTPStatus string     `json:"http_status"`
	}
	httpCode := runtime.HTTPStatusFromCode(failure.Code())
	return json.Marshal(map[string]details{
		"error": {failure.Code(), httpCode, failure.Code(), failure.Message(), http.StatusText(httpCode)},
	})
}
