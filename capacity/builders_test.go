package capacity_test

import (
	"github.com/spillway-k8s/spillway/internal/testing/fittest"
)

var node, pod, on, quota = fittest.Node, fittest.Pod, fittest.On, fittest.Quota
