package scheduler

import fwk "k8s.io/kube-scheduler/framework"

// ReadProfile is the check that the plugin makes as the scheduler starts.
func ReadProfile(handle fwk.Handle, statuses fwk.NodeToStatusReader) error {
	_, err := readProfile(handle, statuses)
	return err
}

// TrackedPods counts the pods that the plugin among these keeps.
func TrackedPods(extensions []fwk.EnqueueExtensions) (n int) {
	for _, e := range extensions {
		if p, ok := e.(*plugin); ok {
			n += len(p.tally.tracker.Pods())
		}
	}
	return n
}
