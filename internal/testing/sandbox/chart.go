package sandbox

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	baseversion "k8s.io/component-base/version"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

//go:embed rendered.yaml
var defaultRendering []byte

// LoopSettings are the default ones with a short wait for shadows. Like those, they need no Helm.
const LoopSettings = "burst: {scaleUp: {after: 5s}}"

// DefaultRendering returns the chart's output for its default values.
func DefaultRendering() []byte { return defaultRendering }

// rendering is the chart's output.
type rendering []*unstructured.Unstructured

// Render runs `helm template` on the chart, for the release that the sandbox installs.
func Render(ctx context.Context, values string, args ...string) ([]byte, error) {
	helm, err := Tool(ctx, "helm")
	if err != nil {
		return nil, err
	}
	root, err := Root()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, helm, append([]string{
		"template", Name, filepath.Join(root, "config", "chart"), "--namespace", Namespace, "--values", "-"}, args...)...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(values), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("helm template: %w: %s", err, stderr.String())
	}
	return out, nil
}

// Decode splits a stream of YAML documents into objects.
func Decode(manifests []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(manifests))
	for {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}

func (c *Cluster) render(ctx context.Context) (rendering, error) {
	server, err := version.ParseGeneric(c.version)
	if err != nil {
		return nil, err
	}
	current := server.Minor() == version.MustParseMajorMinor(baseversion.DefaultKubeBinaryVersion).Minor()
	if (c.opts.Settings == "" || c.opts.Settings == LoopSettings) && current && !c.opts.FileCertificates {
		return withSettings(c.opts.Settings)
	}
	values := ""
	if c.opts.Settings != "" {
		settings, err := yaml.YAMLToJSON([]byte(c.opts.Settings))
		if err != nil {
			return nil, fmt.Errorf("the settings: %w", err)
		}
		values = fmt.Sprintf("config: %s\n", settings)
	}
	if c.opts.FileCertificates {
		ca, err := c.certificateChain()
		if err != nil {
			return nil, err
		}
		values += fmt.Sprintf("certificates: {mode: existingSecret, existingSecret: {name: given, caBundle: %q}}\n", ca)
	}
	manifests, err := Render(ctx, values, "--no-hooks", "--kube-version", c.version, "--set", "scheduler.enabled=true")
	if err != nil {
		return nil, err
	}
	return Decode(manifests)
}

// withSettings returns the default rendering, with settings that change nothing but their ConfigMap.
func withSettings(settings string) (rendering, error) {
	objects, err := Decode(defaultRendering)
	for _, o := range objects {
		if settings != "" && o.GetKind() == "ConfigMap" && o.GetName() == Name {
			err = errors.Join(err, unstructured.SetNestedField(o.Object, settings, "data", settingsKey))
		}
	}
	return objects, err
}

// get decodes the rendered object of a kind and name into a typed one.
func (r rendering) get(kind, name string, into runtime.Object) error {
	for _, o := range r {
		if o.GetKind() == kind && o.GetName() == name {
			return runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, into)
		}
	}
	return fmt.Errorf("the chart renders no %s %s", kind, name)
}

// install applies the chart but for its workloads, which the sandbox runs as processes.
func (c *Cluster) install(ctx context.Context) (err error) {
	if c.opts.Uninstalled {
		return nil
	}
	c.chart, err = c.render(ctx)
	if err != nil {
		return err
	}
	if err := c.Apply(ctx, []byte("{apiVersion: v1, kind: Namespace, metadata: {name: "+Namespace+"}}")); err != nil {
		return err
	}
	kinds := []string{"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "PriorityClass",
		"ResourceQuota", "ConfigMap", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "FlowSchema"}
	others := func(o *unstructured.Unstructured) bool { return !slices.Contains(kinds, o.GetKind()) }
	if err := c.apply(ctx, slices.DeleteFunc(slices.Clone(c.chart), others)...); err != nil {
		return err
	}
	settings, err := c.chart.file(Name, settingsKey)
	if err != nil {
		return err
	}
	if err := c.writeSettingsFile(settings); err != nil || !c.registered {
		return err
	}
	return c.RegisterWebhooks(ctx)
}

// file returns a key of a rendered ConfigMap.
func (r rendering) file(configMap, key string) (string, error) {
	var object v1.ConfigMap
	err := r.get("ConfigMap", configMap, &object)
	return object.Data[key], err
}

// Apply applies YAML manifests on the server's side. An object with no namespace is taken to be cluster-scoped.
func (c *Cluster) Apply(ctx context.Context, manifests []byte) error {
	objects, err := Decode(manifests)
	if err != nil {
		return err
	}
	return c.apply(ctx, objects...)
}

func (c *Cluster) apply(ctx context.Context, objects ...*unstructured.Unstructured) error {
	applier, err := client.New(c.Config, client.Options{})
	if err != nil {
		return err
	}
	for _, o := range objects {
		body, err := o.MarshalJSON()
		if err != nil {
			return err
		}
		patch := client.RawPatch(types.ApplyPatchType, body)
		if err := applier.Patch(ctx, o.DeepCopy(), patch, client.FieldOwner("sandbox"), client.ForceOwnership); err != nil {
			return fmt.Errorf("applying %s %s: %w", o.GetKind(), o.GetName(), err)
		}
	}
	return nil
}
