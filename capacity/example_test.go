package capacity_test

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/spillway-k8s/spillway/capacity"
)

func ExampleIndex_Check() {
	index := capacity.New(capacity.Options{})
	index.SetNode(node("a", "cpu=2"))
	index.SetNode(node("b", "cpu=4"))
	index.SetPod(capacity.NewPod(on("b", pod("database", "cpu=2750m"))))

	for _, cpu := range []string{"cpu=2", "cpu=2500m"} {
		request := capacity.NewRequest(pod("web", cpu))
		fmt.Println(index.Check(&request), "-", index.Explain(&request))
	}
	// Output:
	// Fits - 1 node has room; 1 lacks cpu: needs 2, most free 1.25
	// NoFit - 2 nodes lack cpu: needs 2.5, most free 2
}

// A webhook admits many pods before the first is bound, so it must take their room as it goes.
func ExampleIndex_Claim() {
	index := capacity.New(capacity.Options{})
	index.SetNode(node("a", "cpu=1"))

	for _, name := range []string{"web-1", "web-2", "web-3"} {
		admitted := pod(name, "cpu=400m")
		request := capacity.NewRequest(admitted)
		claim := index.Claim(&request)
		if claim.Token != "" {
			admitted.Annotations[capacity.ClaimAnnotation] = claim.Token // a webhook would patch this in
		}
		fmt.Println(name, claim.Verdict)
	}
	// Output:
	// web-1 Fits
	// web-2 Fits
	// web-3 NoFit
}

func ExampleLedger_Reserve() {
	ledger := capacity.NewLedger(nil)
	quotas := []*v1.ResourceQuota{quota("requests.cpu=1")}

	for _, name := range []string{"web-1", "web-2"} {
		if excess := ledger.Reserve(capacity.NewCharge(pod(name, "cpu=600m")), nil, quotas); excess != nil {
			fmt.Printf("%s: %s\n", name, excess)
		}
	}
	// Output:
	// web-2: the quota "grant" limits requests.cpu to 1, 600m is in use, and this pod needs 600m
}
