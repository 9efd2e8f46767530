package builtin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/spillway-k8s/spillway/internal/quantity"
)

// SetDefaults sets the defaults that depend on the pod alone.
func SetDefaults(pod *v1.Pod) {
	pod.Spec.SchedulerName = cmp.Or(pod.Spec.SchedulerName, v1.DefaultSchedulerName)
	for c := range quantity.Containers(pod) {
		c.Resources.Requests = quantity.WithDefaults(c.Resources.Requests, c.Resources.Limits)
		for i := range c.Ports {
			port := &c.Ports[i]
			port.Protocol = cmp.Or(port.Protocol, v1.ProtocolTCP)
			if pod.Spec.HostNetwork {
				port.HostPort = cmp.Or(port.HostPort, port.ContainerPort)
			}
		}
	}
}

// AddDefaultTolerations lets a pod stay for a while on a node that is not ready or cannot be reached.
func AddDefaultTolerations(spec *v1.PodSpec) {
	for _, key := range []string{v1.TaintNodeNotReady, v1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(t v1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == v1.TaintEffectNoExecute || t.Effect == "")
		}) {
			spec.Tolerations = append(spec.Tolerations, v1.Toleration{
				Key: key, Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute, TolerationSeconds: new(int64(300)),
			})
		}
	}
}

// validate holds the API server's checks without which a prediction would mean nothing.
func validate(pod *v1.Pod) error {
	// A controller names its pods after their workload.
	if problems := validation.NameIsDNSSubdomain(cmp.Or(pod.Name, pod.GenerateName), true); len(problems) > 0 {
		return errors.New(
			`metadata.name must be at most 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end`)
	}
	if len(pod.Spec.Containers) == 0 {
		return errors.New("the pod has no containers")
	}
	for c := range quantity.Containers(pod) {
		if err := validateResources(&c.Resources); err != nil {
			return fmt.Errorf("container %s: %w", c.Name, err)
		}
	}
	if pod.Spec.Resources != nil {
		if err := validatePodLevel(pod); err != nil {
			return fmt.Errorf("spec.resources: %w", err)
		}
	}
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil &&
		a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		required := a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		if _, err := nodeaffinity.NewNodeSelector(required); err != nil {
			return fmt.Errorf("spec.affinity.nodeAffinity: %w", err)
		}
	}
	return nil
}

func validateResources(r *v1.ResourceRequirements) error {
	for _, name := range slices.Sorted(maps.Keys(r.Requests)) {
		request := r.Requests[name]
		limit, limited := r.Limits[name]
		overcommits := name == v1.ResourceCPU || name == v1.ResourceMemory || name == v1.ResourceEphemeralStorage ||
			strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix)
		switch {
		case !overcommits && !strings.Contains(string(name), "/") &&
			!strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix):
			return fmt.Errorf("%q is not a resource: use cpu, memory, ephemeral-storage, hugepages-SIZE or a name with a domain",
				name)
		case request.Sign() < 0:
			return fmt.Errorf("the request for %s is negative", name)
		case limited && request.Cmp(limit) > 0:
			return fmt.Errorf("the request for %s, %s, is above its limit, %s", name, &request, &limit)
		case !overcommits && request.Cmp(limit) != 0:
			return fmt.Errorf("%s needs a limit equal to its request", name)
		}
	}
	return nil
}
