package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// The users that Spillway's processes act as.
const (
	ServeUser     = "system:serviceaccount:" + Namespace + ":" + Name
	SchedulerUser = ServeUser + "-scheduler"
)

const (
	auditFile   = "audit.jsonl"
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
`
)

// Write is a request that could change an object, whether or not it did.
type Write struct {
	Time time.Time
	User string
	Verb string
	// Resource includes the subresource, as in "pods/binding".
	Resource        string
	Namespace, Name string
	Code            int
	// FailedOpen is set if a webhook could not be called and the request went on without it.
	FailedOpen bool
}

// Writes returns the writes that arrived since a time. It needs Options.Audit.
func (c *Cluster) Writes(since time.Time) ([]Write, error) {
	if !c.opts.Audit {
		return nil, errors.New("the cluster was started without Options.Audit")
	}
	data, err := os.ReadFile(c.path(auditFile))
	if err != nil {
		return nil, err
	}
	var writes []Write
	// The last line may be half written.
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var e auditv1.Event
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("audit log: %w", err)
		}
		if e.ObjectRef == nil || e.ResponseStatus == nil || e.RequestReceivedTimestamp.Time.Before(since) {
			continue
		}
		writes = append(writes, Write{
			Time: e.RequestReceivedTimestamp.Time, User: e.User.Username, Verb: e.Verb,
			Resource:  path.Join(e.ObjectRef.Resource, e.ObjectRef.Subresource),
			Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name,
			Code: int(e.ResponseStatus.Code), FailedOpen: bytes.Contains(line, []byte(`"failed-open.`)),
		})
	}
	return writes, nil
}
