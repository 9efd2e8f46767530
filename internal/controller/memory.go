package controller

import (
	"context"
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/internal/policy"
	"github.com/spillway-k8s/spillway/internal/timing"
)

// MemoryStore keeps a policy.Stored in a ConfigMap that the chart has made.
type MemoryStore struct {
	Client corev1.ConfigMapInterface
	Name   string
}

// Load fails only if another try could succeed. Losing the memory costs an attempt that comes too soon, and no more.
func (s *MemoryStore) Load(ctx context.Context) (policy.Stored, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.Request)
	defer cancel()
	stored, err := s.Client.Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return policy.Stored{}, err
	}
	var memory policy.Stored
	if err == nil {
		memory, err = policy.ReadStored(stored)
	}
	if err != nil {
		klog.ErrorS(err, "Going on without the stored pauses and back-offs", "configMap", s.Name)
		return policy.Stored{}, nil
	}
	return memory, nil
}

func (s *MemoryStore) save(ctx context.Context, memory policy.Stored) error {
	ctx, cancel := context.WithTimeout(ctx, timing.Request)
	defer cancel()
	text, err := json.Marshal(memory)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(v1.ConfigMap{Data: map[string]string{policy.StoredKey: string(text)}})
	if err == nil {
		_, err = s.Client.Patch(ctx, s.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	return err
}
