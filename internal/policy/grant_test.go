package policy

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/blocker"
	"github.com/spillway-k8s/spillway/internal/ledger"
)

func TestCheckGrant(t *testing.T) {
	const high = "spec: {priority: 1000, priorityClassName: high}"
	grant := func(hard string) string {
		return "{metadata: {namespace: shop, name: g}, spec: {hard: {" + hard +
			"}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}}}"
	}
	const oneCPU = "spec: {containers: [{resources: {requests: {cpu: 1}}}]}"
	const mirror = "metadata: {annotations: {kubernetes.io/config.mirror: x}}"
	for name, tc := range map[string]struct {
		settings, pod, class string
		quotas               []string
		// before makes it an update of a pod that differed so. peer adds another pod of the class, of 2 CPUs.
		before                               string
		peer, byNode, staleQuotas, stalePods bool
		want                                 blocker.Reason
		refused                              bool
	}{
		"no grant":             {want: "NoGrant", refused: true},
		"warn mode":            {settings: "priority: {mode: warn}", want: "NoGrant"},
		"disabled":             {settings: "priority: {mode: disabled}", want: "Disabled"},
		"at the threshold":     {settings: "priority: {threshold: 1000}", want: "NotCapable"},
		"above the threshold":  {settings: "priority: {threshold: 999}", want: "NoGrant", refused: true},
		"the default class":    {class: "{value: 1000, globalDefault: true}", want: "NotCapable"},
		"never preempts":       {pod: "spec: {preemptionPolicy: Never}", want: "NotCapable"},
		"exempt":               {pod: "metadata: {namespace: kube-system}", want: "Exempt"},
		"Spillway's namespace": {pod: "metadata: {namespace: own}", want: "Exempt"},
		"mirror pod":           {pod: mirror, byNode: true, want: "MirrorPod"},
		"forged mirror pod":    {pod: mirror, want: "NoGrant", refused: true},

		"unlimited grant":       {quotas: []string{grant("")}, peer: true, want: "Granted"},
		"the last of a grant":   {quotas: []string{grant("requests.cpu: 4")}, peer: true, want: "Granted"},
		"used up":               {quotas: []string{grant("pods: 1")}, peer: true, want: "OverGrant", refused: true},
		"every grant must hold": {quotas: []string{grant(""), grant("cpu: 1")}, want: "OverGrant", refused: true},
		"a grant of another class": {quotas: []string{strings.Replace(grant(""), "[high]", "[other]", 1)}, want: "NoGrant",
			refused: true},
		"a quota is no grant": {quotas: []string{"spec: {hard: {pods: 9}}"}, want: "NoGrant", refused: true},
		"nor is NotIn": {quotas: []string{strings.Replace(grant(""), "In, values: [high]", "NotIn, values: [low]", 1)},
			want: "NoGrant", refused: true},

		"stale quotas": {quotas: []string{grant("")}, staleQuotas: true, want: "Unconfirmed",
			refused: true},
		"stale quotas, and no need of one": {pod: "spec: {preemptionPolicy: Never}", staleQuotas: true,
			want: "NotCapable"},
		"stale pods, and a grant with no status": {quotas: []string{grant("pods: 9")}, stalePods: true, want: "Unconfirmed",
			refused: true},
		"stale pods, which the API server counts": {quotas: []string{
			strings.Replace(grant("pods: 1"), "spec:", "status: {hard: {pods: 1}, used: {pods: 0}}, spec:", 1),
		},
			peer: true, stalePods: true, want: "Granted"},
		"stale pods, and no grant": {stalePods: true, want: "NoGrant", refused: true},

		"shrinking without a grant": {pod: oneCPU, before: "{}", want: "NotGrowing"},
		"growing without a grant":   {before: oneCPU, want: "NoGrant", refused: true},
		"growing within a grant":    {before: oneCPU, quotas: []string{grant("cpu: 4")}, peer: true, want: "Granted"},
		"growing beyond a grant": {before: oneCPU, quotas: []string{grant("cpu: 3")}, peer: true, want: "OverGrant",
			refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			settings, err := config.Parse([]byte(tc.settings))
			if err != nil {
				t.Fatal(err)
			}
			grants := ledger.NewGrants()
			facts := &GrantFacts{
				Priority: &settings.Priority, OwnNamespace: "own", Ledger: grants, StaleQuotas: tc.staleQuotas,
				StalePods: tc.stalePods,
				Classes:   []*schedulingv1.PriorityClass{overlay[schedulingv1.PriorityClass](t, tc.class)},
			}
			for _, quota := range tc.quotas {
				facts.Quotas = append(facts.Quotas, overlay[v1.ResourceQuota](t, quota))
			}
			if tc.peer {
				grants.Set(newPod(t, high, "metadata: {uid: peer}").Charge())
			}
			request := GrantRequest{ByNode: tc.byNode}
			if tc.before != "" {
				request.Before = newPod(t, high, tc.before)
				grants.Set(request.Before.Charge())
			}
			d := CheckGrant(newPod(t, high, tc.pod), facts, request)
			namesClass := strings.Contains(d.Why.String(), `"high"`)
			if d.Why.Kind.Reason() != tc.want || d.Refuses != tc.refused || d.Allowed() == namesClass {
				t.Errorf("got %+v, want %s and refused %t", d, tc.want, tc.refused)
			}
		})
	}
}
