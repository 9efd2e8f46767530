package provider

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

func TestRecognise(t *testing.T) {
	const shared = "virtual-kubelet.io/provider"
	for _, tc := range []struct{ labels, taint, want string }{
		{"kubernetes.io/os=linux", "dedicated=gpu", ""},
		{"type=virtual-kubelet", shared + "=mock", "generic"},
		{"type=virtual-kubelet", "", "generic"},
		{"", shared + "=mock", "generic"},
		{"type=virtual-kubelet", shared + "=azure", "azure-aci"},
		{"type=virtual-kubelet", "azure.com/aci", "azure-aci"},
		{"type=virtual-kubelet,virtualization=virtualnode2", shared + "=azure", "azure-vn2"},
		{"type=virtual-kubelet", shared + "=alibabacloud", "alibaba-eci"},
		{"k8s.aliyun.com/vnode=true", "k8s.aliyun.com/vnode=true", "alibaba-eci"},
		{"node.kubernetes.io/instance-type=eklet", "eks.tke.cloud.tencent.com/eklet", "tencent-eklet"},
		{"liqo.io/type=virtual-node", "virtual-node.liqo.io/not-allowed=true", "liqo"},
		{"virtual-node.interlink/type=virtual-kubelet,type=virtual-kubelet", "virtual-node.interlink/no-schedule=true", "interlink"},
		{"type=virtual-kubelet", shared + "=admiralty", "admiralty"},
		{"eks.amazonaws.com/compute-type=fargate", "", "fargate"},
	} {
		set, err := labels.ConvertSelectorToLabelsMap(tc.labels)
		if err != nil {
			t.Fatal(err)
		}
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: set}}
		key, value, _ := strings.Cut(tc.taint, "=")
		if key != "" {
			node.Spec.Taints = []v1.Taint{{Key: key, Value: value, Effect: v1.TaintEffectNoExecute}, {Key: v1.TaintNodeNotReady}}
		}
		preset := Recognise(node)
		if (preset == nil) != (tc.want == "") || preset != nil && preset.Name != tc.want {
			t.Errorf("%+v: got %+v", tc, preset)
		} else if preset != nil && key != "" {
			want := v1.Toleration{Key: key, Operator: v1.TolerationOpEqual, Value: value, Effect: v1.TaintEffectNoExecute}
			if got := preset.Tolerations(node); len(got) != 1 || got[0] != want {
				t.Errorf("%+v: got the tolerations %+v", tc, got)
			}
		}
	}
}

func TestObstacles(t *testing.T) {
	const all = "azure-vn2 azure-aci alibaba-eci tencent-eklet liqo interlink generic"
	for _, tc := range []struct {
		spec        string
		cpu, memory int64
		// refusers are all the presets that cannot run it, and field is what they name.
		refusers, field string
	}{
		{spec: "volumes: [{name: kube-api-access-x1, projected: {sources: [{downwardAPI: {}}]}}, {secret: {}}, {configMap: {}}, {emptyDir: {}}, {}]"},
		{spec: "volumes: [{emptyDir: {}}, {hostPath: {}}]", refusers: "azure-aci alibaba-eci tencent-eklet interlink generic", field: "spec.volumes[1].hostPath"},
		{spec: "volumes: [{persistentVolumeClaim: {}}]", refusers: "azure-aci interlink", field: "persistentVolumeClaim"},
		{spec: "volumes: [{ephemeral: {}}]", refusers: "azure-aci interlink", field: "ephemeral"},
		{spec: "volumes: [{downwardAPI: {}}]", refusers: "azure-aci interlink", field: "downwardAPI"},
		{spec: "volumes: [{csi: {driver: other}}]", refusers: "azure-aci interlink", field: "csi"},
		{spec: "volumes: [{csi: {driver: file.csi.azure.com}}]", refusers: "interlink", field: "spec.volumes[0]"},
		{spec: "volumes: [{nfs: {}}]", refusers: "interlink", field: "spec.volumes[0]"},
		{spec: "volumes: [{projected: {}}]", refusers: "interlink", field: "projected"},
		{spec: "volumes: [" + strings.Repeat("{},", 21) + "]", refusers: "azure-aci alibaba-eci", field: "21 in all"},
		{spec: "hostNetwork: true", refusers: "alibaba-eci liqo generic", field: "spec.hostNetwork"},
		{spec: "hostPID: true", refusers: "liqo generic", field: "spec.hostPID"},
		{spec: "hostIPC: true", refusers: "liqo generic", field: "spec.hostIPC"},
		{spec: "hostAliases: [{}]", refusers: "azure-aci", field: "spec.hostAliases"},
		{spec: "os: {name: windows}", refusers: "azure-vn2", field: "spec.os"},
		{spec: "containers: [{args: [a]}]", refusers: "azure-aci", field: "spec.containers[0].args"},
		{spec: "containers: [{args: [a], command: [b], readinessProbe: {}, ports: [{}]}]"},
		{spec: "containers: [{lifecycle: {preStop: {}}}]", refusers: "azure-aci", field: "lifecycle"},
		{spec: "containers: [{startupProbe: {}}]", refusers: "azure-aci", field: "startupProbe"},
		{spec: "containers: [{ports: [{hostPort: 80}]}]", refusers: "tencent-eklet", field: "hostPort"},
		{spec: "containers: [{securityContext: {privileged: true}}]", refusers: "azure-vn2 azure-aci alibaba-eci", field: "securityContext"},
		{spec: "initContainers: [{securityContext: {capabilities: {add: [NET_ADMIN]}}}]", refusers: "azure-vn2 azure-aci", field: "spec.initContainers[0].securityContext"},
		{spec: "initContainers: [{resources: {limits: {cpu: 1}}}]", refusers: "azure-aci", field: "resources"},
		{spec: "initContainers: [{ports: [{}]}]", refusers: "azure-aci", field: "ports"},
		{spec: "initContainers: [{livenessProbe: {}}]", refusers: "azure-aci", field: "livenessProbe"},
		{spec: "initContainers: [" + strings.Repeat("{},", 21) + "]", refusers: "alibaba-eci", field: "21 in all"},
		{spec: "containers: [{}, {}, {}, {}, {}]", refusers: "azure-aci", field: "cpu, 5 in all"}, // each is given 1 CPU
		{cpu: 4000, memory: 16e9},
		{cpu: 32_000, refusers: "azure-vn2 azure-aci", field: "maxCPU"},
		{cpu: 65_000, refusers: "azure-vn2 azure-aci alibaba-eci", field: "maxCPU"},
		{memory: 16e9 + 1, refusers: "azure-aci", field: "maxMemory"},
	} {
		s := &Subject{Pod: &v1.Pod{}, Namespace: &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{offloadedLabel: "true"}}}}
		if err := yaml.UnmarshalStrict([]byte(tc.spec), &s.Pod.Spec); err != nil {
			t.Fatal(err)
		}
		s.Size = SizeOf(s.Pod, tc.cpu, tc.memory)
		for name := range strings.FieldsSeq(all) {
			got := Named(name).Limits.Obstacle(s)
			if refuses := strings.Contains(tc.refusers, name); (got != "") != refuses || refuses && !strings.Contains(got, tc.field) {
				t.Errorf("%+v on %s: got %q", tc, name, got)
			}
		}
	}
	if got := Named("liqo").Limits.Obstacle(&Subject{Pod: &v1.Pod{}}); !strings.Contains(got, offloadedLabel) {
		t.Errorf("a namespace that is not offloaded: got %q", got)
	}
}
