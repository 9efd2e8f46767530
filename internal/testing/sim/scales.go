package sim

import (
	"context"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/scale"
)

// deploymentScales plays the scale subresource for the disruption controller, which only reads it. That asks for a
// released pod's Deployment, and for any owner that has gone.
type deploymentScales struct {
	scale.ScaleInterface
	deployments appslisters.DeploymentLister
	namespace   string
}

func (s deploymentScales) Scales(namespace string) scale.ScaleInterface {
	s.namespace = namespace
	return s
}

func (s deploymentScales) Get(
	_ context.Context, resource schema.GroupResource, name string, _ metav1.GetOptions,
) (*autoscalingv1.Scale, error) {
	d, err := s.deployments.Deployments(s.namespace).Get(name)
	if err != nil || resource.Resource != "deployments" {
		return nil, apierrors.NewNotFound(resource, name)
	}
	return &autoscalingv1.Scale{ObjectMeta: d.ObjectMeta, Spec: autoscalingv1.ScaleSpec{Replicas: *d.Spec.Replicas}}, nil
}
