package cli

import (
	"slices"
	"strings"
	"testing"
)

func TestExplainPeak(t *testing.T) {
	pod := podSpec("1", "")
	web2, upTo20 := web("shop", 2, pod), autoscalerDoc("web", "Deployment/web", "maxReplicas: 20")
	changed := func(old, replacement string) string { return strings.Replace(upTo20, old, replacement, 1) }
	running := podDoc("shop", "web-1", "labels: {pod-template-hash: h}, "+ownedBy("ReplicaSet", "web-h"),
		podSpec("1", "nodeName: virtual"))
	db := workloadDoc("StatefulSet", "shop", "db", "", pod)
	dbUpTo3 := autoscalerDoc("db", "StatefulSet/db", "maxReplicas: 3")
	plain := []string{web("plain", 1, pod), strings.NewReplacer("shop", "plain", "20", "4").Replace(upTo20)}
	const evil = `"%d\e[2J\nforged"`

	for name, c := range map[string]struct {
		cluster, input, args, want []string
		code                       int
	}{
		"in the input": {input: []string{web2, upTo20, db}, want: []string{"web 20 8 12 0 0", "db 1 0 1 0 0",
			"the HorizontalPodAutoscaler web can scale it from 2 to its maximum of 20", "!--peak"}},
		"the input's workload, the cluster's autoscaler": {cluster: []string{upTo20}, input: []string{web2},
			want: []string{"web 20 8 12 0 0"}},
		"by name": {cluster: []string{web2, upTo20, db, dbUpTo3}, args: []string{"deploy/web", "-n", "shop"},
			want: []string{"web 20 8 12 0 0", "!db"}},
		"the whole cluster shares the room": {cluster: append(plain, web2, upTo20, db, dbUpTo3),
			want: []string{"plain Deployment web 4 4 0 0 0 shop Deployment web 20 4 16 0 0 shop StatefulSet db 3 0 3 0 0"}},
		"one namespace": {cluster: append(plain, web2, upTo20), args: []string{"-n", "shop"},
			want: []string{"web 20 8 12 0 0", "!plain"}},
		"a workload with no autoscaler is not listed": {cluster: []string{web2, upTo20, db}, want: []string{"!db"}},
		"a pod that comes before its workload stays, and counts once": {cluster: []string{running, web2, upTo20},
			want: []string{"web 20 8 12 0 0", "1 pod stays where it is"}},
		"above the maximum": {cluster: []string{web("shop", 30, pod), upTo20}, want: []string{"web 20 8 12 0 0"}},
		"scaled to zero": {cluster: []string{web("shop", 0, pod), upTo20},
			want: []string{"web 0 0 0 0 0", "does not scale a workload that has no replicas"}},
		"an autoscaler that scales from zero": {want: []string{"web 20 8 12 0 0"},
			cluster: []string{web("shop", 0, pod), changed("maxR", "minReplicas: 0, maxR")}},
		"the higher of two": {cluster: []string{web2, upTo20, autoscalerDoc("a", "Deployment/web", "maxReplicas: 4")},
			want: []string{"REFUSED shop Deployment web 20 8 12 0 0 Deployment", "Autoscaler a scales it too"}},
		"bounds that are refused": {input: []string{web2, changed("20", "0")}, want: []string{"web 2 2 0 0 0", "refuses"}},

		"none in the cluster": {cluster: []string{web2},
			want: []string{"no HorizontalPodAutoscaler in the cluster", "!KIND"}},
		"none in the namespace": {cluster: plain, args: []string{"-n", "shop", "-o", "json"},
			want: []string{"no HorizontalPodAutoscaler in the namespace shop", "[]"}},
		"none for the input": {input: []string{web2}, want: []string{"web 2 2 0 0 0", "--peak changes nothing"}},
		"a missing target": {cluster: []string{web2, upTo20, autoscalerDoc("x", "Deployment/api", "maxReplicas: 4")},
			want: []string{"web 20", "shop/x is left out: its target, Deployment api, does not exist"}},
		"a kind that the snapshot lacks": {cluster: []string{dbUpTo3}, want: []string{"StatefulSet db, is not at hand"}},
		"an unknown kind": {cluster: []string{web2, changed("Deployment", "Rollout")},
			want: []string{"Rollout web, is of a kind whose pods cannot be predicted", "!KIND"}},
		"another group's Deployment": {cluster: []string{web2, changed("apps/v1", "example.com/v1")},
			want: []string{"cannot be predicted", "!KIND"}},
		"names stay text": {want: []string{"web 20", `%d\x1b[2J\nforged can scale it`, "is left out", "!\x1b", "!%!"},
			cluster: []string{web2, autoscalerDoc(evil, "Deployment/web", "maxReplicas: 20"),
				autoscalerDoc("x", evil+"/"+evil, "maxReplicas: 2")}},

		"with --replicas": {args: []string{"--replicas", "3"}, code: 2, want: []string{"cannot be used with --replicas"}},
		"with a pod":      {args: []string{"web-1"}, code: 2, want: []string{"--peak needs a workload"}},
		"a maximum beyond the limit": {cluster: []string{web2, changed("20", "2147483647")}, code: 2,
			want: []string{"Deployment shop/web: 2147483647 replicas", "each autoscaler's maxReplicas"}},
		"maxima that add up to more": {cluster: []string{web2, changed("20", "149999"), db, dbUpTo3}, code: 2,
			want: []string{"brings the replicas to 150002", "each autoscaler's maxReplicas"}},
	} {
		t.Run(name, func(t *testing.T) {
			args := slices.Concat([]string{"explain", "--peak"}, c.args)
			if c.input != nil {
				args = append(args, "-f", fileOf(t, c.input...))
			}
			snapshot := strings.Join(slices.Concat(c.cluster, twoNodes), "\n---\n") // a pipe can be read only once
			inspect(t, snapshot, append(args, "--snapshot", "-")...).expect(t, c.code, c.want...)
		})
	}
}
