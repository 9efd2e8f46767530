package fielddiff

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestBetween(t *testing.T) {
	type template = corev1.PodTemplateSpec
	var base template
	base.Spec.Containers = []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"memory": resource.MustParse("1Gi")}},
		LivenessProbe: &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}},
		},
	}}
	for want, change := range map[string]func(*template){
		"": func(p *template) {
			p.Labels, p.Spec.Volumes = map[string]string{}, []corev1.Volume{}
			p.Spec.Containers[0].Resources.Requests["memory"] = resource.MustParse("1073741824")
		},
		`metadata.labels["a"], metadata.labels["b"]`: func(p *template) { p.Labels = map[string]string{"b": "", "a": "x"} },
		"spec.containers":      func(p *template) { p.Spec.Containers = append(p.Spec.Containers, corev1.Container{}) },
		"spec.securityContext": func(p *template) { p.Spec.SecurityContext = &corev1.PodSecurityContext{} },
		"spec.containers[0].livenessProbe.tcpSocket.port": func(p *template) {
			p.Spec.Containers[0].LivenessProbe.TCPSocket.Port = intstr.FromString("http")
		},
		`spec.containers[0].resources.requests["memory"]`: func(p *template) {
			p.Spec.Containers[0].Resources.Requests["memory"] = resource.MustParse("1G")
		},
	} {
		changed := base.DeepCopy()
		change(changed)
		if got := Between(base, *changed).String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestLongListsAreCut(t *testing.T) {
	if got, want := Paths(strings.Split("abcdefghij", "")).String(), "a, b, c, d, e, f, g, h and 2 more"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
