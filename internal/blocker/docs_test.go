package blocker

import (
	"testing"

	"github.com/spillway-k8s/spillway/internal/testing/reference"
)

func TestTheDocsListEveryReasonUnderItsQuestion(t *testing.T) {
	// By the first kind of each group in kinds.go.
	sections := map[Kind]string{
		SpillingOff:   "Why a pod never spills",
		RealRoom:      "Why a pod has not spilled yet",
		NoRealRoom:    "Why a pod spilled",
		NoVirtualNode: "Why a pod is held",
		NoController:  "Why a pod stays",
		ChoosesPool:   "Why a pod is in a later pool",
		NotSpilled:    "Why no move is planned",
		LastReady:     "Why an eviction is held",
		DrainsOff:     "Why an eviction passes",
		GuardOff:      "Why a pod passes the priority guard",
		NoGrant:       "Why a pod is refused",
	}
	var inCode, inPage []string
	section := ""
	for k := None + 1; k < kindCount; k++ {
		if next, starts := sections[k]; starts {
			section = next
		}
		if k.Reason() != "" {
			inCode = append(inCode, section+": "+string(k.Reason()))
		}
	}
	// These also answer a question outside their own group.
	for k, group := range map[Kind]Kind{
		NotOptedIn: DrainsOff, OptedOut: DrainsOff, StaleView: DrainsOff, MirrorPod: GuardOff,
	} {
		inCode = append(inCode, sections[group]+": "+string(k.Reason()))
	}
	for _, row := range reference.Rows(t, "reasons.md", "Reason") {
		for _, reason := range row.Names("Reason") {
			inPage = append(inPage, row.Section+": "+reason)
		}
	}
	reference.Agree(t, "reasons.md", inCode, inPage)
}
