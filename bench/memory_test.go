package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/spillway-k8s/spillway/config"
	"github.com/spillway-k8s/spillway/internal/cluster"
	"github.com/spillway-k8s/spillway/internal/cluster/watch"
)

// memoryChild holds "IMPL URL" in a process that BenchmarkMemory starts. Peak RSS needs a process of its own.
const memoryChild = "BENCH_MEMORY_CHILD"

func TestMain(m *testing.M) {
	if impl, url, ok := strings.Cut(os.Getenv(memoryChild), " "); ok {
		if err := syncAndMeasure(impl, url); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// BenchmarkMemory syncs the largest cluster from a loopback server, by a streaming list and by a list in pages.
// The peer is client-go's pod and node informers, on protobuf as we are. They drop managedFields, as kube-scheduler's
// do.
func BenchmarkMemory(b *testing.B) {
	for _, c := range []struct {
		name   string
		server listServer
		pods   int
	}{
		{"stream", listServer{streams: true}, largestCluster * podsOnEachNode},
		{"list", listServer{}, largestCluster * podsOnEachNode},
		{"busy", listServer{streams: true, busy: true}, largestCluster*podsOnEachNode + 2*busyPods},
		{"busy-alike", listServer{streams: true, busy: true, alike: true}, largestCluster*podsOnEachNode + 2*busyPods},
	} {
		for _, impl := range []string{"spillway", "upstream"} {
			b.Run(fmt.Sprintf("case=%s/impl=%s", c.name, impl), func(b *testing.B) {
				server := httptest.NewServer(c.server)
				defer server.Close()
				var nodes, pods int
				var heap, peak float64
				for b.Loop() {
					child := exec.CommandContext(b.Context(), os.Args[0])
					child.Env, child.Stderr = append(os.Environ(), memoryChild+"="+impl+" "+server.URL), os.Stderr
					out, err := child.Output()
					check(b, err)
					_, err = fmt.Sscan(string(out), &nodes, &pods, &heap, &peak)
					if err != nil || nodes != largestCluster+1 || pods != c.pods {
						b.Fatalf("got %q: %v", out, err)
					}
				}
				b.ReportMetric(heap/mebibyte, "heap-MiB")
				b.ReportMetric(peak/mebibyte, "peak-RSS-MiB")
			})
		}
	}
}

func syncAndMeasure(impl, url string) error {
	klog.SetLogger(logr.Discard()) // the server lacks the kinds that nothing waits for
	protobuf := rest.ContentConfig{ContentType: k8sruntime.ContentTypeProtobuf}
	client, err := kubernetes.NewForConfig(&rest.Config{Host: url, QPS: -1, ContentConfig: protobuf})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var size func() (nodes, pods int)
	if impl == "spillway" {
		state := cluster.New(cluster.Options{Settings: config.Default()})
		watcher := watch.New(client, state)
		go watcher.Run(ctx)
		<-watcher.WhenSynced()
		size = func() (int, int) {
			nodes, bound := stateSink{state}.size()
			return nodes + len(state.Fleet().Nodes), bound + len(state.Pods()) - len(state.OnVirtualNodes())
		}
	} else {
		dropManagedFields := func(object any) (any, error) {
			if o, ok := object.(metav1.Object); ok {
				o.SetManagedFields(nil)
			}
			return object, nil
		}
		factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(dropManagedFields))
		nodes, pods := factory.Core().V1().Nodes().Informer(), factory.Core().V1().Pods().Informer()
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
		size = func() (int, int) { return len(nodes.GetStore().ListKeys()), len(pods.GetStore().ListKeys()) }
	}
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	peak, err := peakRSS()
	if err != nil {
		return err
	}
	nodes, pods := size()
	_, err = fmt.Println(nodes, pods, stats.HeapAlloc, peak)
	return err
}

// peakRSS is zero where there is no /proc.
func peakRSS() (bytes int64, err error) {
	status, err := os.ReadFile("/proc/self/status")
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	}
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	if err == nil {
		_, err = fmt.Sscan(after, &bytes)
	}
	return bytes << 10, err
}
