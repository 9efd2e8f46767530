package source

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// listedResources names every resource that a command can read from a live cluster.
func listedResources(t *testing.T) sets.Set[string] {
	t.Helper()
	asked := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- path.Base(r.URL.Path)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte("{}")) // the client reports it
	}))
	defer server.Close()

	live := &Live{Client: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})}
	resources := sets.New[string]()
	for kind, list := range live.listers(metav1.NamespaceAll) {
		if _, err := list(t.Context(), metav1.ListOptions{}); err != nil {
			t.Fatalf("listing %s objects: %v", kind, err)
		}
		resources.Insert(<-asked)
	}
	return resources
}

// dumpedResources names those that the "kubectl get" commands in a text write.
func dumpedResources(text string) sets.Set[string] {
	resources := sets.New[string]()
	command := regexp.MustCompile(`kubectl (?:-n \S+ )?get (\S+) (?:-A )?-o json`)
	for _, match := range command.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
		resources.Insert(strings.Split(match[1], ",")...)
	}
	return resources
}

// A snapshot that lacks a kind gives another answer than its cluster.
func TestTheDumpCommandsWriteEveryKindThatIsRead(t *testing.T) {
	page, err := os.ReadFile("../../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	read := listedResources(t)
	inDocs := dumpedResources(string(page))
	// The docs dump these with commands of their own: only Spillway's ConfigMaps are read, and NodePools may not exist.
	inErrors := dumpedResources(snapshotCommand).Insert("configmaps", "nodepools")
	for where, dumped := range map[string]sets.Set[string]{"docs/cli.md": inDocs, "error messages": inErrors} {
		if !dumped.Equal(read) {
			t.Errorf("the dump command in %s lacks %v, and has no use for %v",
				where, sets.List(read.Difference(dumped)), sets.List(dumped.Difference(read)))
		}
	}
}
