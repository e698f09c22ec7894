// Package kubernetes reads the custom resources of consul-k8s, from manifests or from kubectl's output.
package kubernetes

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/document"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/tree"
)

const (
	apiGroup = "consul.hashicorp.com/v1"
	whyEmpty = "a Kubernetes manifest without a consul-k8s config entry or Registration"
)

var apiVersionKey = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)(?:^[\s-]*|[{,]\s*)["']?apiVersion["']?\s*:`)
})

// Read is a spec.Reader.
func Read(f *spec.File) (*spec.Set, error) {
	if !bytes.Contains(f.Text, []byte("apiVersion")) || !apiVersionKey().Match(f.Text) {
		return nil, spec.ErrOtherKind
	}
	// Scripts and manuals quote manifests, and are none.
	mayBeManifest := f.Named || filekind.Is(f.Path, filekind.YAML, filekind.JSON, filekind.Template)
	if !bytes.Contains(f.Text, []byte(apiGroup)) {
		if mayBeManifest {
			return nil, f.DeclaresNothing(whyEmpty)
		}
		return nil, spec.ErrOtherKind
	}
	resources, err := parse(f.Text)
	switch {
	case filekind.NamedAsTemplate(f), slices.ContainsFunc(resources, unrendered):
		return nil, asTemplate(f)
	case err != nil && !mayBeManifest:
		return nil, spec.ErrOtherKind
	case err != nil && filekind.FailsAsTemplate(f):
		return nil, asTemplate(f)
	case err != nil:
		return nil, document.Fault(f, err)
	case len(resources) > 0 && slices.Contains(f.Patched, spec.Resource{}):
		return nil, f.Uncompared(whatPatched, buildIt)
	}
	r := reader{document.NewBuilder(f, spec.Kubernetes), f.Kubernetes}
	for _, resource := range resources {
		if isSelected(resource, f.Patched) {
			r.Uncompare(resource, whatPatched, buildIt)
		} else {
			r.resource(resource)
		}
	}
	return r.Result(whyEmpty)
}

func asTemplate(f *spec.File) error {
	return f.Uncompared("a template of a Kubernetes manifest", filekind.RenderIt+", as in: helm template CHART | auditor scan --spec -")
}

// consulResources picks the resources of consul-k8s out of documents and lists.
func consulResources(docs []*tree.Node) []*tree.Node {
	var resources []*tree.Node
	for _, doc := range docs {
		switch {
		case doc.Is(tree.List):
			resources = append(resources, consulResources(doc.Items)...)
		case strings.HasSuffix(doc.Get("kind").String(), "List"):
			resources = append(resources, consulResources(doc.Get("items").Children())...)
		case strings.HasPrefix(doc.Get("apiVersion").String(), apiGroup) && doc.Get("metadata", "deletionTimestamp").String() == "":
			resources = append(resources, doc)
		}
	}
	return resources
}

// unrendered leaves out annotations, which often hold templates for other tools.
func unrendered(resource *tree.Node) bool {
	return slices.ContainsFunc([]*tree.Node{
		resource.Get("kind"), resource.Get("metadata", "name"), resource.Get("metadata", "namespace"), resource.Get("spec"),
	}, filekind.Unrendered)
}
