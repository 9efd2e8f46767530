package blocker

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spillway-k8s/spillway/internal/names"
)

func parse(t *testing.T, path string) *ast.File {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// kindNames returns the names that kinds.go declares, by Kind.
func kindNames(t *testing.T) (list []string) {
	for node := range ast.Preorder(parse(t, "kinds.go")) {
		if spec, ok := node.(*ast.ValueSpec); ok && len(list) < int(kindCount) {
			list = append(list, spec.Names[0].Name)
		}
	}
	return list
}

func (k Kind) parts() int { return strings.Count(kinds[k].says, "%s") }

func TestEveryKindHasARow(t *testing.T) {
	name := kindNames(t)
	for k := None + 1; k < kindCount; k++ {
		subject := []string{"<1>", "<2>", "<3>", "<4>"}[:k.parts()]
		words := k.Of(subject...).String()
		lost := func(part string) bool { return !strings.Contains(words, part) }
		if words == "" || strings.Contains(words, "%") || slices.ContainsFunc(subject, lost) {
			t.Errorf("%s says %q", name[k], words)
		}
		progress := k == Moving || k == AwaitsBatch || k == AwaitsLastingRoom // no metric or annotation has these
		if k.Action() == "" || (k.Reason() == "") != progress {
			t.Errorf("%s has the action %q and the reason %q", name[k], k.Action(), k.Reason())
		}
	}
}

// The compiler cannot tell that Of gets as many parts as the kind's sentence has.
func TestEveryKindIsGivenItsSubject(t *testing.T) {
	name, used := kindNames(t), map[string]bool{"None": true}
	check := func(path string, node ast.Node) {
		if selector, ok := node.(*ast.SelectorExpr); ok && fmt.Sprint(selector.X) == "blocker" {
			used[selector.Sel.Name] = true
		}
		call, ok := node.(*ast.CallExpr)
		if !ok {
			return
		}
		kind, _ := strings.CutSuffix(strings.TrimPrefix(types.ExprString(call.Fun), "blocker."), ".Of")
		k := slices.Index(name, kind)
		if k >= 0 && types.ExprString(call.Fun) == "blocker."+kind+".Of" && len(call.Args) != Kind(k).parts() {
			t.Errorf("%s gives %s %d parts, for %q", path, kind, len(call.Args), kinds[k].says)
		}
	}
	for _, root := range []string{"..", "../../admission", "../../scheduler"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				for node := range ast.Preorder(parse(t, path)) {
					check(path, node)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, kind := range name {
		if !used[kind] {
			t.Errorf("nothing uses %s", kind)
		}
	}
}

// Users' alerts, and the annotations that earlier releases left on pods, depend on these.
func TestReasonsKeepTheirSpelling(t *testing.T) {
	for action, want := range map[string]string{
		"hold": "NoVirtualNode Unsupported Constrained TargetFull ProviderFailing CapReached BadCap NoPrice Gang",
		"stays": "NotReplaced DoNotDisrupt NotAdmitted Unsettled OnlyReplica UnreadyReplica DisruptionBudget " +
			"MoveRefused Paused NoRealRoom Constrained Uncertain AwaitsNode WouldScaleUp ScaleUpLimit " +
			"ShadowRefused ShadowUnserved NotOptedIn",
		"stay": "Disabled NotOptedIn OptedOut DaemonSetPod MirrorPod HasNode Placeholder Gated Tolerates RealRoom " +
			"Uncertain NotCapable Exempt NotGrowing Granted",
		"wait":   "StaleView Preempting RealRoom Uncertain NotAboutNodes Grace RoomOnItsWay NoScheduler LeftToLeader",
		"spill":  "NoRealRoom Unschedulable",
		"refuse": "NoGrant OverGrant Unconfirmed",
	} {
		for reason := range strings.FieldsSeq(want) {
			if !slices.Contains(Reasons(Action(action)), Reason(reason)) {
				t.Errorf("the action %s has lost the reason %s", action, reason)
			}
		}
	}
}

func TestAListInWords(t *testing.T) {
	capped := OwnCapReached.Of("pods=1", "the namespace shop", "1")
	capped.Target = "a"
	spread := Blocker{Kind: Constrained, Subject: [3]string{"its spread"}, Target: "b", Figures: "100% skew"}
	const want = "target a: the cap pods=1 of the namespace shop has no room for 1 more; " +
		"target b: its nodes are ruled out by its spread"
	list := List{capped, spread}
	if list.String() != want || list.WithFigures() != want+" (100% skew)" {
		t.Errorf("got %q and %q", list, list.WithFigures())
	}
	if list.Chief() != capped || (List{TargetRests.Of(), spread}).Chief() != spread {
		t.Error("the chief is not the cap, or else the last")
	}
}

func TestLastStayReadsOnlyReasonsForStaying(t *testing.T) {
	for word, want := range map[string]Kind{"AwaitsNode": AwaitsNode, "NoRealRoom": NoRoomToMove, "Gang": None, "": None} {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{names.Stays: word}}}
		if got := LastStay(pod); got != want {
			t.Errorf("%q: got the kind %d, want %d", word, got, want)
		}
	}
}
