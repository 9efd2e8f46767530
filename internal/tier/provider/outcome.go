package provider

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Failure says whether a pod has failed on its virtual node, and what that tells of other pods.
type Failure uint8

// The failures.
const (
	NoFailure Failure = iota
	// OwnFailure may be the pod's own doing, as with an image that cannot be pulled. Or only this provider cannot pull it.
	OwnFailure
	ProviderFailure
)

var (
	// providerReasons are virtual-kubelet's, and Liqo's two.
	providerReasons = []string{"ProviderFailed", "OffloadingBackOff", "OffloadingAborted"}
	// ownReasons are those that a kubelet gives a container that waits on its own spec.
	ownReasons = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName",
		"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
)

// badImage is ACI's error code, which virtual-kubelet reports as it does any other refusal.
const badImage = "InaccessibleImage"

// FailureOf reads the status of a pod that is bound to a virtual node. overdue is set once it should have started.
// A pod that has run and crashed has not failed there: it would crash anywhere.
func FailureOf(pod *v1.Pod, overdue bool) Failure {
	s := &pod.Status
	// What stops a pod on purpose may leave it Failed.
	ended := s.Phase == v1.PodFailed && pod.DeletionTimestamp == nil && !slices.ContainsFunc(s.Conditions, disrupted)
	switch {
	case s.Phase != v1.PodFailed && anyContainer(pod, running): // an update may have been refused
		return NoFailure
	case slices.Contains(providerReasons, s.Reason):
	case ended && s.Reason == "NotFound": // the provider has lost it
	case ended && s.Reason == "" && !anyContainer(pod, exited): // ACI's late failure
	case Started(pod) || !ended && !overdue:
		return NoFailure
	case ended: // for a reason that is none of the provider's, such as a missing ConfigMap
		return OwnFailure
	}
	if strings.Contains(s.Message, badImage) || anyContainer(pod, waitsOnItself) {
		return OwnFailure
	}
	return ProviderFailure
}

// Started reports whether any container of the pod has ever run.
func Started(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodRunning || pod.Status.Phase == v1.PodSucceeded ||
		anyContainer(pod, func(c v1.ContainerStatus) bool {
			return running(c) || c.State.Terminated != nil || c.LastTerminationState.Terminated != nil || c.RestartCount > 0
		})
}

func anyContainer(pod *v1.Pod, is func(v1.ContainerStatus) bool) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, is) ||
		slices.ContainsFunc(pod.Status.InitContainerStatuses, is)
}

func disrupted(c v1.PodCondition) bool {
	return c.Type == v1.DisruptionTarget && c.Status == v1.ConditionTrue
}

func running(c v1.ContainerStatus) bool { return c.State.Running != nil }

// exited reports whether a container ended by itself. ACI gives its own state as the reason of one that it could
// not keep.
func exited(c v1.ContainerStatus) bool {
	t := c.State.Terminated
	return t != nil && (t.Reason != "Failed" && t.Reason != "Canceled" || t.ExitCode != 0 && !t.StartedAt.IsZero())
}

func waitsOnItself(c v1.ContainerStatus) bool {
	return c.State.Waiting != nil && slices.Contains(ownReasons, c.State.Waiting.Reason)
}
