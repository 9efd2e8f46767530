package workload

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOf(t *testing.T) {
	for _, tc := range []struct{ kind, name, want string }{
		{"ReplicaSet", "web-abc12", "Deployment/web"},
		{"ReplicaSet", "web", "ReplicaSet/web"},
		{"Job", "backup-29969280", "CronJob/backup"},
		{"Job", "backup-20261225", "Job/backup-20261225"},
	} {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{
			Labels:          map[string]string{hashLabel: "abc12"},
			OwnerReferences: []metav1.OwnerReference{{Kind: tc.kind, Name: tc.name, Controller: new(true)}},
		}}
		if got := Of(pod).String(); got != tc.want {
			t.Errorf("%s %s: got %s, want %s", tc.kind, tc.name, got, tc.want)
		}
	}
}
