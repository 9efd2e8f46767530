package bench

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/spillway-k8s/spillway/internal/cluster"
)

// sink is a cache under test.
type sink interface {
	addPod(pod *v1.Pod) error
	updatePod(old, pod *v1.Pod) error
	removePod(pod *v1.Pod) error
	addNode(node *v1.Node)
	updateNode(old, node *v1.Node)
	removeNode(node *v1.Node) error
	size() (nodes, pods int)
}

// stateSink takes each event as serve does: into the engine, the ledger and the tracked pods.
type stateSink struct{ *cluster.State }

func (s stateSink) addPod(pod *v1.Pod) error       { s.SetPod(pod); return nil }
func (s stateSink) updatePod(_, pod *v1.Pod) error { s.SetPod(pod); return nil }
func (s stateSink) removePod(pod *v1.Pod) error    { s.DeletePod(pod); return nil }
func (s stateSink) addNode(node *v1.Node)          { s.SetNode(node) }
func (s stateSink) updateNode(_, node *v1.Node)    { s.SetNode(node) }
func (s stateSink) removeNode(node *v1.Node) error { s.DeleteNode(node); return nil }

func (s stateSink) size() (nodes, pods int) {
	nodes, _, _ = s.Room.First.Totals()
	pods, _ = s.Room.Counts()
	return nodes, pods
}

type cacheSink struct {
	schedulercache.Cache
	log klog.Logger
}

func (s cacheSink) addPod(pod *v1.Pod) error         { return s.AddPod(s.log, pod) }
func (s cacheSink) updatePod(old, pod *v1.Pod) error { return s.UpdatePod(s.log, old, pod) }
func (s cacheSink) removePod(pod *v1.Pod) error      { return s.RemovePod(s.log, pod) }
func (s cacheSink) addNode(node *v1.Node)            { s.AddNode(s.log, node) }
func (s cacheSink) updateNode(old, node *v1.Node)    { s.UpdateNode(s.log, old, node) }
func (s cacheSink) removeNode(node *v1.Node) error   { return s.RemoveNode(s.log, node) }
func (s cacheSink) size() (nodes, pods int) {
	pods, _ = s.PodCount() // it never fails
	return s.NodeCount(), pods
}

func checkSize(b *testing.B, s sink, moreNodes, morePods int) {
	b.Helper()
	if nodes, pods := s.size(); nodes != largestCluster+moreNodes || pods != largestCluster*podsOnEachNode+morePods {
		b.Fatalf("it holds %d nodes and %d pods", nodes, pods)
	}
}

// BenchmarkEvent applies informer events. The peer is the scheduler's cache.
func BenchmarkEvent(b *testing.B) {
	sinks := []struct {
		name string
		get  func() sink
	}{
		{"spillway", sync.OnceValue(func() sink { return stateSink{newState(cluster.Options{}, halfFull)} })},
		{"upstream", sync.OnceValue(func() sink {
			schedulermetrics.Register()
			s := cacheSink{schedulercache.New(b.Context(), nil, false, false), klog.Background()}
			for i := range largestCluster {
				s.addNode(realisticNode(i))
			}
			eachPod(largestCluster, halfFull, func(pod *v1.Pod) { check(b, s.addPod(pod)) })
			return s
		})},
	}
	for _, c := range []struct {
		name string
		run  func(*testing.B, sink)
	}{{"pod", podEvents}, {"heartbeat", heartbeats}, {"join", joins}} {
		for _, s := range sinks {
			b.Run(fmt.Sprintf("case=%s/impl=%s", c.name, s.name), func(b *testing.B) {
				b.ReportAllocs()
				c.run(b, s.get())
				checkSize(b, s.get(), 0, 0)
			})
		}
	}
}

// podEvents times a pod's three events: it is bound, its status changes, and it is deleted.
func podEvents(b *testing.B, s sink) {
	pods := make([][2]*v1.Pod, 1024)
	for i := range pods {
		for version := range pods[i] {
			pods[i][version] = realisticPod(1_000_000+i, nameOfNode(i*7%largestCluster), 200+int64(i), 300+int64(i))
		}
		pods[i][0].Status = v1.PodStatus{Phase: v1.PodPending}
	}
	check(b, s.addPod(pods[0][0]))
	checkSize(b, s, 0, 1)
	check(b, s.removePod(pods[0][0]))
	for i := 0; b.Loop(); i++ {
		bound, running := pods[i%len(pods)][0], pods[i%len(pods)][1]
		if err := errors.Join(s.addPod(bound), s.updatePod(bound, running), s.removePod(running)); err != nil {
			b.Fatal(err)
		}
	}
}

func heartbeats(b *testing.B, s sink) {
	nodes := make([][2]*v1.Node, 1024)
	for i := range nodes {
		nodes[i] = [2]*v1.Node{realisticNode(i * 4), realisticNode(i * 4)}
		nodes[i][1].Status.Conditions[0].LastHeartbeatTime = metav1.NewTime(time.Now())
	}
	for i := 0; b.Loop(); i++ {
		pair := &nodes[i%len(nodes)]
		s.updateNode(pair[0], pair[1])
		pair[0], pair[1] = pair[1], pair[0]
	}
}

func joins(b *testing.B, s sink) {
	nodes := make([]*v1.Node, 500)
	for i := range nodes {
		nodes[i] = realisticNode(largestCluster + i)
	}
	joined := 0
	leave := func() {
		checkSize(b, s, joined, 0)
		for ; joined > 0; joined-- {
			check(b, s.removeNode(nodes[joined-1]))
		}
	}
	for b.Loop() {
		if joined == len(nodes) {
			b.StopTimer()
			leave()
			b.StartTimer()
		}
		s.addNode(nodes[joined])
		joined++
	}
	leave()
}
