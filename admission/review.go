package admission

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/goccy/go-json/jsontext"
	json "github.com/goccy/go-json/v2"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spillway-k8s/spillway/internal/jsonpatch"
	"github.com/spillway-k8s/spillway/internal/quantity"
)

// request is the part of an AdmissionRequest that we use, with its objects decoded in the same pass.
type request[T any] struct {
	UID         types.UID               `json:"uid"`
	Kind        metav1.GroupVersionKind `json:"kind"`
	SubResource string                  `json:"subResource"`
	Name        string                  `json:"name"`
	Namespace   string                  `json:"namespace"`
	Operation   admissionv1.Operation   `json:"operation"`
	UserInfo    user                    `json:"userInfo"`
	DryRun      bool                    `json:"dryRun"`
	Options     metav1.UpdateOptions    `json:"options"`
	// A webhook's decide always gets Object on CREATE, and both on UPDATE.
	Object    *T `json:"object"`
	OldObject *T `json:"oldObject"`

	// body is the whole review, until it has been answered.
	body *body
	url  *url.URL
}

// releaseObjects drops the decoded objects, and gives their budget back for as long as the review waits on something.
// The caller must keep nothing large of them.
func (r *request[T]) releaseObjects() {
	r.Object, r.OldObject = nil, nil
	r.body.releaseDecoding()
}

// decodeAgain undoes releaseObjects. If it reports false, whatever the webhook returns is replaced by an error.
func (r *request[T]) decodeAgain(ctx context.Context) bool {
	if r.body.reserveDecoding(ctx) != nil {
		return false
	}
	again, err := decodeReview[T](r.body.data)
	if err != nil {
		return false
	}
	r.Object, r.OldObject = again.Object, again.OldObject
	return true
}

// timeout returns how long the API server waits for the answer. It says so in the query.
func (r *request[T]) timeout() time.Duration {
	timeout, err := time.ParseDuration(r.url.Query().Get("timeout"))
	if err != nil {
		return 3 * time.Second // the chart's
	}
	return timeout
}

func (r *request[T]) isWrite() bool {
	return r.Operation == admissionv1.Create || r.Operation == admissionv1.Update
}

// stored returns the object that an update replaces, and nil for a creation.
func (r *request[T]) stored() *T {
	if r.Operation != admissionv1.Update {
		return nil
	}
	return r.OldObject
}

type user struct {
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

// response is a webhook's answer. The zero value allows the request unchanged.
type response struct {
	// refusal, if set, refuses the request with this message.
	refusal string
	// tryAgain makes that a 429. It has no Retry-After, or client-go would repeat the call by itself.
	tryAgain bool
	patch    jsonpatch.Patch
	warnings []string
	// relayed, if set, is another replica's whole answer.
	relayed []byte
	// hangUp ends the connection after the answer, so that the caller's next try may reach another replica.
	hangUp bool
}

// unchecked allows an object that a webhook could not judge, and says so.
func unchecked(cause error) response {
	return response{warnings: []string{"Spillway left this object unchecked: " + cause.Error()}}
}

const reviewVersion, reviewKind = "admission.k8s.io/v1", "AdmissionReview"

// skipped stands for a value that is not worth decoding.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// The API server has already refused duplicate names, and looking for them again is a third of the work.
var decoding = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true),
	json.WithUnmarshalers(quantity.Unmarshaler))

func decodeReview[T any](body []byte) (*request[T], error) {
	var review struct {
		APIVersion string      `json:"apiVersion"`
		Kind       string      `json:"kind"`
		Request    *request[T] `json:"request"`
	}
	if err := json.Unmarshal(body, &review, decoding); err != nil {
		return nil, withoutValues(err)
	}
	r := review.Request
	switch {
	case review.APIVersion != reviewVersion || review.Kind != reviewKind:
		return nil, fmt.Errorf("want an %s of %s", reviewKind, reviewVersion)
	case r == nil:
		return nil, errors.New("it has no request")
	case r.UID == "":
		return nil, errors.New("its request has no uid")
	case r.Object == nil && r.isWrite():
		return nil, errors.New("its request has no object")
	case r.OldObject == nil && r.Operation == admissionv1.Update:
		return nil, errors.New("its update has no oldObject")
	}
	return r, nil
}

// withoutValues keeps an error's place and drops the value there, which may be a secret.
func withoutValues(err error) error {
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		return fmt.Errorf("the value at %.200q is not valid there", e.JSONPointer)
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("it is not valid JSON, or is nested too deeply, at byte %d", e.ByteOffset)
	}
	return err
}

var encoding = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func (r response) encode(uid types.UID) ([]byte, *rejection) {
	answer := &admissionv1.AdmissionResponse{UID: uid, Allowed: r.refusal == "", Warnings: r.warnings}
	if r.refusal != "" {
		answer.Result = &metav1.Status{
			Status: metav1.StatusFailure, Message: r.refusal, Reason: metav1.StatusReasonForbidden, Code: http.StatusForbidden,
		}
		if r.tryAgain {
			answer.Result.Reason, answer.Result.Code = metav1.StatusReasonTooManyRequests, http.StatusTooManyRequests
		}
	} else if len(r.patch) > 0 {
		patch, err := r.patch.Encode()
		if err != nil {
			return nil, internalError(err)
		}
		answer.Patch, answer.PatchType = patch, new(admissionv1.PatchTypeJSONPatch)
	}
	reviewType := metav1.TypeMeta{APIVersion: reviewVersion, Kind: reviewKind}
	body, err := json.Marshal(&admissionv1.AdmissionReview{TypeMeta: reviewType, Response: answer}, encoding)
	if err != nil {
		return nil, internalError(err)
	}
	return body, nil
}
