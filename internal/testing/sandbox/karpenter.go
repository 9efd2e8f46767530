package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Pool describes the nodes that an autoscaler may add.
type Pool struct {
	// CPU is each node's allocatable cores. Zones must not be empty.
	CPU   int
	Zones []string
	// Boot is the time from asking for a node to its joining.
	Boot time.Duration
	// WithSpot gives Karpenter a second NodePool, of spot nodes at a third of the price.
	WithSpot bool
}

// Added is a label on the nodes that an autoscaler has added.
const Added = "sandbox.spillway.dev/added"

// AddedNodes lists them.
func (d *Driver) AddedNodes(ctx context.Context) ([]v1.Node, error) {
	list, err := d.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: Added})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// The pool sets no consolidation policy, so Karpenter's default applies.
const karpenterPool = `
{apiVersion: karpenter.kwok.sh/v1alpha1, kind: KWOKNodeClass, metadata: {name: default}, ` +
	`spec: {nodeRegistrationDelay: %s}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    metadata: {labels: {%s: "true"}}
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
`

const spotPool = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: spot}
spec:
  weight: 10
  limits: {cpu: "1000"}
  template:
    metadata: {labels: {%s: "true"}}
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
`

// SellSpot says whether Karpenter can add spot nodes. Its provider cannot run out, so the NodePool's limit stands in.
func (c *Cluster) SellSpot(ctx context.Context, onSale bool) error {
	limit := map[bool]int{true: 1000}[onSale]
	return c.Client.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath("/apis/karpenter.sh/v1/nodepools/spot").
		Body(fmt.Appendf(nil, `{"spec":{"limits":{"cpu":"%d"}}}`, limit)).Do(ctx).Error()
}

// StartKarpenter runs the real Karpenter, with its provider that only creates Node objects, until the cluster stops.
func (c *Cluster) StartKarpenter(ctx context.Context, pool Pool) error {
	if err := onlyLoopback("Karpenter", "test-autoscaler"); err != nil {
		return err
	}
	binary, err := Binary(ctx, "tools/karpenter")
	if err != nil {
		return err
	}
	err = c.applyModuleFiles(ctx, "karpenter", "sigs.k8s.io/karpenter", "*/apis/crds/*.yaml")
	if err := errors.Join(err, c.writeInstanceType(pool)); err != nil {
		return err
	}
	err = until(ctx, "Karpenter's kinds", func(ctx context.Context) error {
		manifests := fmt.Appendf(nil, karpenterPool, pool.Boot, Added)
		if pool.WithSpot {
			manifests = fmt.Appendf(manifests, "---"+spotPool, Added)
		}
		return c.Apply(ctx, manifests)
	})
	args := []string{"--disable-leader-election", "--instance-types-file-path", c.path("instance-types.json")}
	for _, flag := range []string{"--metrics-port=", "--health-probe-port="} {
		address, failed := freeAddress()
		args, err = append(args, flag+strings.TrimPrefix(address, loopback+":")), errors.Join(err, failed)
	}
	if err != nil {
		return err
	}
	process, err := c.run("karpenter", binary, []string{"KUBECONFIG=" + c.Kubeconfig}, args...)
	if err != nil {
		return err
	}
	c.running.Go(func() { wait.UntilWithContext(c.life, c.adoptAddedNodes, 200*time.Millisecond) })
	return until(ctx, "the NodePool to be ready", func(ctx context.Context) error {
		var pool struct {
			Status struct{ Conditions []metav1.Condition }
		}
		body, err := c.Client.Discovery().RESTClient().Get().AbsPath("/apis/karpenter.sh/v1/nodepools/default").
			SetHeader("Accept", "application/json").DoRaw(ctx)
		err = errors.Join(err, json.Unmarshal(body, &pool), process.exited())
		isReady := func(c metav1.Condition) bool { return c.Type == "Ready" && c.Status == metav1.ConditionTrue }
		if err == nil && !slices.ContainsFunc(pool.Status.Conditions, isReady) {
			return errors.New("it is not")
		}
		return err
	})
}

func (c *Cluster) writeInstanceType(pool Pool) error {
	var offerings []string
	for _, zone := range pool.Zones {
		for kind, price := range map[string]float64{OnDemand: 0.1, Spot: 0.033} {
			offerings = append(offerings, fmt.Sprintf(
				`{"Price": %g, "Requirements": [{"key": %q, "operator": "In", "values": [%q]},
				{"key": %q, "operator": "In", "values": [%q]}]}`, price, CapacityType, kind, v1.LabelTopologyZone, zone))
		}
	}
	// The provider reserves 100m of each node.
	return os.WriteFile(c.path("instance-types.json"),
		fmt.Appendf(nil, `[{"name": "standard", "architecture": "amd64", "operatingSystems": ["linux"],
		"resources": {"cpu": "%d100m", "memory": "16Gi", "pods": "110"}, "offerings": [%s]}]`,
			pool.CPU, strings.Join(offerings, ",")), 0o600)
}

// adoptAddedNodes plays the kubelet of Karpenter's nodes, which come with no condition. What fails is tried at the next
// call.
func (c *Cluster) adoptAddedNodes(ctx context.Context) {
	nodes, _ := c.AddedNodes(ctx)
	for _, node := range nodes {
		c.virtual.Store(node.Name, false)
		if len(node.Status.Conditions) == 0 {
			node.Status.Conditions = readyCondition(true)
			_, _ = c.Client.CoreV1().Nodes().UpdateStatus(ctx, &node, metav1.UpdateOptions{})
		}
	}
	c.kubelet.resync()
}
