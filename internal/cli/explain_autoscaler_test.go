package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func autoscalerDoc(name, target, fields string) string {
	kind, targetName, _ := strings.Cut(target, "/")
	return fmt.Sprintf(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {namespace: shop, name: %s},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: %s, name: %s}, %s}}`, name, kind, targetName, fields)
}

func TestExplainFollowsAutoscalers(t *testing.T) {
	pod := podSpec("1", "")
	unscaled := workloadDoc("Deployment", "shop", "web", "", pod)
	from30 := autoscalerDoc("web", "Deployment/web", "minReplicas: 30, maxReplicas: 50")
	changed := func(old, replacement string) string { return strings.Replace(from30, old, replacement, 1) }
	var members []string
	for i := range 3 {
		member := podDoc("shop", fmt.Sprint("db-", i), ownedBy("StatefulSet", "db"), podSpec("1", "nodeName: a"))
		members = append(members, member)
	}

	for name, c := range map[string]struct{ cluster, input, args, want []string }{
		"in the input": {input: []string{unscaled, from30}, want: []string{"web 30 8 22 0 0",
			"the HorizontalPodAutoscaler web scales it from 1 to its minimum of 30", "50 replicas, which --peak"}},
		"in the cluster": {cluster: []string{from30}, input: []string{unscaled},
			want: []string{"web 30 8 22 0 0", "its minimum of 30"}},
		"the input's replaces the cluster's": {cluster: []string{from30},
			input: []string{changed("minReplicas: 30", "minReplicas: 9"), unscaled}, want: []string{"web 9 8 1 0 0"}},
		"the input's takes another target": {cluster: []string{from30},
			input: []string{changed("Deployment", "StatefulSet"), unscaled}, want: []string{"web 1 1 0 0 0"}},
		"below the minimum": {input: []string{web("shop", 3, pod), from30}, want: []string{"web 30 8 22 0 0"}},
		"above the maximum": {input: []string{web("shop", 70, pod), from30},
			want: []string{"web 50 8 42 0 0", "from 70 to its maximum of 50", "!--peak"}},
		"within the bounds": {input: []string{web("shop", 40, pod), from30},
			want: []string{"web 40 8 32 0 0", "between 30 and 50", "which --peak"}},
		"a live number within the bounds": {cluster: []string{web("shop", 40, pod)}, input: []string{unscaled, from30},
			want: []string{"web 40 8 32 0 0"}},
		"a workload of the cluster": {cluster: []string{web("shop", 2, pod), from30},
			args: []string{"deployment/web", "-n", "shop"}, want: []string{"web 30 8 22 0 0"}},
		"a StatefulSet that runs": {cluster: members, want: []string{"db 3 3 0 0 0"}, input: []string{
			workloadDoc("StatefulSet", "shop", "db", "", pod),
			autoscalerDoc("db", "StatefulSet/db", "minReplicas: 2, maxReplicas: 5")}},
		"scaled to zero": {input: []string{web("shop", 0, pod), from30}, want: []string{"web 0 0 0 0 0", "no replicas"}},
		"--replicas wins": {input: []string{unscaled, from30}, args: []string{"--replicas", "60"},
			want: []string{"web 60 8 52 0 0", "would scale it from 60 to its maximum of 50"}},
		"no minimum": {input: []string{unscaled, changed("minReplicas: 30,", "")},
			want: []string{"web 1 1 0 0 0", "between 1 and 50"}},
		"autoscaling/v1": {want: []string{"web 30 8 22 0 0", "!unknown field"}, input: []string{unscaled,
			strings.NewReplacer("/v2", "/v1", "minR", "targetCPUUtilizationPercentage: 80, minR").Replace(from30)}},
		"with metrics": {want: []string{"web 30 8 22 0 0", "!unknown field"}, input: []string{unscaled,
			changed("minR", "metrics: [{type: Resource, resource: {name: cpu}}], behavior: {}, minR")}},
		"bounds that are refused": {input: []string{unscaled, changed("maxReplicas: 50", "maxReplicas: 5")},
			want: []string{"web 1 1 0 0 0", "the API server refuses the HorizontalPodAutoscaler web"}},
		"two of them": {input: []string{unscaled, from30, autoscalerDoc("zz", "Deployment/web", "maxReplicas: 4")},
			want: []string{"web 30 8 22 0 0", "uncertain: the HorizontalPodAutoscaler zz scales it too"}},
		"of another namespace": {cluster: []string{changed("shop", "plain")}, input: []string{unscaled},
			want: []string{"web 1 1 0 0 0", "!Autoscaler"}},
		"of another group's Deployment": {input: []string{unscaled, changed("apps/v1", "example.com/v1")},
			want: []string{"web 1 1 0 0 0", "scales no workload of the input"}},
		"of a workload that is not in the input": {want: []string{"web 1 1 0 0 0", "api scales no workload of the input"},
			input: []string{unscaled, autoscalerDoc("api", "Deployment/api", "maxReplicas: 4")}},
	} {
		t.Run(name, func(t *testing.T) {
			args := slices.Concat([]string{"explain"}, c.args)
			if c.input != nil {
				args = append(args, "-f", fileOf(t, c.input...))
			}
			snapshot := fileOf(t, slices.Concat(c.cluster, twoNodes)...)
			inspect(t, "", append(args, "--snapshot", snapshot)...).expect(t, 0, c.want...)
		})
	}
}
