package scene

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/spillway-k8s/spillway/internal/names"
	"github.com/spillway-k8s/spillway/internal/testing/sandbox"
)

// highClass is the one PriorityClass, which needs a grant.
const highClass = "high"

// AddNamespace adds a namespace that has opted in, unless it is Plain.
type AddNamespace struct {
	Name  string
	Plain bool
	Cap   string
}

func (a AddNamespace) do(p *player) error {
	namespace := sandbox.BurstNamespace(a.Name)
	if a.Plain {
		namespace = sandbox.PlainNamespace(a.Name)
	}
	if a.Cap != "" {
		namespace.Annotations[names.BurstLimit] = a.Cap
	}
	return p.AddNamespace(p.ctx, namespace)
}

// SetCap changes a namespace's cap.
type SetCap struct{ Namespace, Cap string }

func (a SetCap) do(p *player) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, names.BurstLimit, a.Cap)
	return p.Objects.Patch(p.ctx, sandbox.PlainNamespace(a.Namespace), client.RawPatch(types.MergePatchType, patch))
}

// Grant lets a namespace run so many pods of high priority.
type Grant struct {
	Namespace string
	Pods      int
}

func (a Grant) do(p *player) error {
	return p.Objects.Create(p.ctx, sandbox.Grant(a.Namespace, highClass, fmt.Sprint("pods=", a.Pods)))
}

// Revoke deletes a namespace's grant.
type Revoke struct{ Namespace string }

func (a Revoke) do(p *player) error {
	return p.Objects.Delete(p.ctx, sandbox.Grant(a.Namespace, highClass, ""))
}

// AddQuota limits a namespace to the pods that it has now, and Spare more.
type AddQuota struct {
	Namespace string
	Spare     int
}

func (a AddQuota) do(p *player) error {
	split, err := p.Split(p.ctx, a.Namespace, "")
	if err != nil {
		return err
	}
	return p.Objects.Create(p.ctx, &v1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: "pods"},
		Spec: v1.ResourceQuotaSpec{
			Hard: sandbox.Resources(fmt.Sprint("pods=", split.Real+split.Virtual+split.Pending+a.Spare)),
		},
	})
}

// AddLimitRange gives a namespace's new containers a CPU limit. One that requests more is refused.
type AddLimitRange struct {
	Namespace string
	MilliCPU  int
}

func (a AddLimitRange) do(p *player) error {
	limit := v1.LimitRangeItem{
		Type: v1.LimitTypeContainer, Default: sandbox.Resources(fmt.Sprint("cpu=", a.MilliCPU, "m")),
	}
	return p.Objects.Create(p.ctx, &v1.LimitRange{
		ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: "defaults"},
		Spec:       v1.LimitRangeSpec{Limits: []v1.LimitRangeItem{limit}},
	})
}

// BreakUpdates makes updates of a namespace's pods hang and fail, in a webhook of the tenant's, for a time.
type BreakUpdates struct {
	Namespace string
	Hang, For time.Duration
}

func (a BreakUpdates) do(p *player) error {
	heal, err := p.FailPodUpdates(p.ctx, a.Namespace, a.Hang)
	p.healAfter(a.For, heal)
	return err
}

// SlowCreations delays a namespace's new pods after Spillway's review, in a webhook of the tenant's, for a time.
type SlowCreations struct {
	Namespace  string
	Delay, For time.Duration
}

func (a SlowCreations) do(p *player) error {
	heal, err := p.DelayPodCreations(p.ctx, a.Namespace, a.Delay)
	p.healAfter(a.For, heal)
	return err
}
