// Package terraform reads the state and plans of Terraform and OpenTofu.
package terraform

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
	stateVersion = "4"
	passInstead  = "pass the output of `terraform show -json` or `tofu show -json`, for the state or for a saved plan"
)

var resourceBlock = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^\s*resource\s+"consul_\w+"\s+"`) })

// Read is a spec.Reader.
func Read(f *spec.File) (*spec.Set, error) {
	if isConfiguration(f) {
		return nil, document.Skip(f, "Terraform configuration, whose values only Terraform can work out; "+passInstead)
	}
	holds := func(key string) bool { return bytes.Contains(f.Text, []byte(`"`+key+`"`)) }
	if !document.LooksLikeJSON(f.Text) || !slices.ContainsFunc([]string{"terraform_version", "format_version", "lineage", "@module"}, holds) {
		return nil, spec.ErrOtherKind
	}
	doc, err := tree.ParseJSON(f.Text)
	switch {
	case slices.Contains([]string{"terraform.ui", "tofu.ui"}, doc.Get("@module").String()):
		return nil, document.Skip(f, "Terraform's log of a run, which holds no values; "+passInstead)
	case doc.Get("encrypted_data") != nil:
		return nil, document.Skip(f, "encrypted OpenTofu state; "+passInstead)
	case !isState(doc) && !isShown(doc):
		return nil, spec.ErrOtherKind
	}
	if err := document.Leftover(f); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, document.Fault(f, err)
	}

	r := reader{document.NewBuilder(f, spec.Terraform)}
	switch {
	case isState(doc) && string(doc.Get("version").JSON()) != stateVersion:
		return nil, document.Skip(f, "Terraform state in a format other than version "+stateVersion+"; "+passInstead)
	case isState(doc):
		r.state(doc)
	case doc.Get("errored").True():
		return nil, f.Errorf(doc.Get("errored").Line, "the plan failed, so it does not say all that should exist")
	case doc.Get("planned_values") == nil:
		r.module(doc.Get("values", "root_module"))
	case doc.Get("resource_changes") == nil && doc.Get("prior_state") != nil:
		return nil, document.Skip(f, "a refresh-only plan, which holds what is there and not what should be; pass a normal plan or the state")
	default:
		r.plan(doc)
		if isTargeted(doc) {
			r.Partial = append(r.Partial, f.Path)
			r.PassOver(doc, "what is left out of the plan", "it was made with -target or -exclude")
		}
	}
	return r.Result("Terraform state or a plan without a Consul service, node or config entry")
}

func isConfiguration(f *spec.File) bool {
	path := strings.TrimSuffix(strings.ToLower(f.Path), ".json")
	return strings.HasSuffix(path, ".tf") || strings.HasSuffix(path, ".tofu") ||
		f.Named && bytes.Contains(f.Text, []byte(`"consul_`)) && resourceBlock().Match(f.Text)
}

func isState(doc *tree.Node) bool {
	return doc.Get("version").Is(tree.Number) && (doc.Get("terraform_version") != nil || doc.Get("lineage") != nil)
}

// isShown tells the output of show -json, which for an empty state has nothing but its format's version.
func isShown(doc *tree.Node) bool {
	return doc.Get("format_version") != nil && (doc.Get("terraform_version") != nil || len(doc.Items) == 1)
}

type reader struct{ *document.Builder }

// isOurs reports whether a resource is a managed one of the Consul provider.
func (r reader) isOurs(resource *tree.Node) bool {
	if !strings.HasPrefix(resource.Get("type").String(), "consul_") {
		return false
	}
	mode := resource.Get("mode").String()
	if !slices.Contains([]string{"managed", "data", "ephemeral"}, mode) {
		r.Failf(resource, "the resource's mode is neither managed nor data")
	}
	return mode == "managed"
}

func (r reader) state(doc *tree.Node) {
	for _, declared := range r.List(doc.Get("resources")) {
		if !r.isOurs(declared) {
			continue
		}
		for _, instance := range r.List(declared.Get("instances")) {
			if instance.Get("deposed") != nil {
				continue
			}
			res := newResource(declared, instance.Get("attributes"), instance)
			for _, steps := range instance.Get("sensitive_attributes").Children() {
				res.markPath(steps.Items)
			}
			r.resource(res)
		}
	}
}

func (r reader) module(module *tree.Node) {
	for _, declared := range r.List(module.Get("resources")) {
		if r.isOurs(declared) && declared.Get("deposed_key") == nil {
			res := newResource(declared, declared.Get("values"), declared)
			res.markAll(declared.Get("sensitive_values"))
			r.resource(res)
		}
	}
	for _, child := range r.List(module.Get("child_modules")) {
		r.module(child)
	}
}

// plan reads the changes, which list every resource and, unlike the planned values, say what is unknown.
func (r reader) plan(doc *tree.Node) {
	for _, declared := range r.List(doc.Get("resource_changes")) {
		change := declared.Get("change")
		if r.isOurs(declared) && declared.Get("deposed") == nil && change.Get("after").Is(tree.Object) {
			res := newResource(declared, change.Get("after"), declared)
			res.planned = true
			fillUnknown(res.values, change.Get("after_unknown"))
			res.markAll(change.Get("after_sensitive"))
			r.resource(res)
		}
	}
}
