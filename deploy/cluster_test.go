package deploy_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/kubetest"
)

// cluster is one namespace of a real API server.
type cluster struct {
	*kubetest.Server
	namespace string
}

func (c cluster) kubectl(args ...string) *exec.Cmd {
	return c.Kubectl(append([]string{"--namespace", c.namespace}, args...)...)
}

// restricted makes a namespace at the restricted Pod Security level.
func (c cluster) restricted(t *testing.T, namespace string) cluster {
	t.Helper()
	c.namespace = namespace
	c.AddNamespace(t, namespace)
	run(t, c.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted"))
	return c
}

// apply gives the pod templates that the server holds afterwards. A Pod Security warning fails it.
func (c cluster) apply(t *testing.T, kustomization string) (templates []json.RawMessage) {
	t.Helper()
	type workload struct{ Template json.RawMessage }
	var applied struct {
		Items []struct {
			Spec struct {
				workload
				JobTemplate struct{ Spec workload }
			}
		}
	}
	decode(t, run(t, c.kubectl("apply", "--server-side", "--warnings-as-errors", "-k", kustomization, "-o", "json")), &applied)
	for _, item := range applied.Items {
		for _, w := range []workload{item.Spec.workload, item.Spec.JobTemplate.Spec} {
			if w.Template != nil {
				templates = append(templates, w.Template)
			}
		}
	}
	return templates
}

// createPod makes a pod from a template, as its controller would, with a strategic merge patch laid over it.
func (c cluster) createPod(t *testing.T, template json.RawMessage, name, specPatch string) *exec.Cmd {
	t.Helper()
	patch := c.kubectl("patch", "--local", "-f", "-", "-o", "json", "-p", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": %s}`, name, specPatch))
	patch.Stdin = strings.NewReader(`{"apiVersion": "v1", "kind": "Pod", ` + string(template[1:]))
	create := c.kubectl("create", "-f", "-", "-o", "json")
	create.Stdin = strings.NewReader(run(t, patch))
	return create
}

func decode[T any](t *testing.T, text string, into *T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), into))
}
