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
	"consul-auditor/internal/tree"
)

const (
	apiGroup    = "consul.hashicorp.com/v1"
	whyEmpty    = "a Kubernetes manifest without a consul-k8s config entry or Registration"
	whyTemplate = "a template of a Kubernetes manifest; render it and pass the result, as in: helm template CHART | auditor scan --spec -"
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
	mayBeManifest := f.Named || slices.Contains([]string{".yaml", ".yml", ".json"}, document.Extension(f))
	if !bytes.Contains(f.Text, []byte(apiGroup)) {
		if mayBeManifest {
			return nil, document.Skip(f, whyEmpty)
		}
		return nil, spec.ErrOtherKind
	}
	if err := document.Leftover(f); err != nil {
		return nil, err
	}
	docs, err := parse(f.Text)
	resources := consulResources(docs)
	switch {
	case document.NamedAsTemplate(f), slices.ContainsFunc(resources, unrendered):
		return nil, document.Skip(f, whyTemplate)
	case err != nil && !mayBeManifest:
		return nil, spec.ErrOtherKind
	case err != nil && document.FailsAsTemplate(f):
		return nil, document.Skip(f, whyTemplate)
	case err != nil:
		return nil, document.Fault(f, err)
	}
	r := reader{document.NewBuilder(f, spec.Kubernetes), f.Kubernetes}
	for _, resource := range resources {
		r.resource(resource)
	}
	return r.Result(whyEmpty)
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
	}, document.Unrendered)
}
