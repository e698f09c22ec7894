// Package terraform reads the state and plans of Terraform and OpenTofu.
package terraform

import (
	"bytes"
	"cmp"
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
	stateVersion   = "4"
	passNormalPlan = "pass a normal plan or the state"
	passInstead    = "pass the output of `terraform show -json` or `tofu show -json`, for the state or for a saved plan"
)

var resourceBlock = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^\s*resource\s+"(?:consul_\w+|nomad_job)"\s+"`) })

// comparedType finds a resource of a type that is compared, in HCL or JSON.
var comparedType = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)(?:^\s*resource\s+|^\s*|[{,]\s*)` +
		`"(?:consul_(?:service|agent_service|catalog_entry|node|intention|config_entry\w*)|nomad_job)"`)
})

// Read is a spec.Reader.
func Read(f *spec.File) (*spec.Set, error) {
	isNamedConfiguration := f.Named && declaresResources(f.Text)
	if filekind.Of(f.Path) == filekind.Terraform || isNamedConfiguration {
		return nil, asConfiguration(f)
	}
	holds := func(key string) bool { return bytes.Contains(f.Text, []byte(`"`+key+`"`)) }
	if !document.LooksLikeJSON(f.Text) || !slices.ContainsFunc([]string{"terraform_version", "format_version", "lineage", "@module"}, holds) {
		return nil, spec.ErrOtherKind
	}
	doc, err := tree.ParseJSONKeeping(f.Text, isNeeded)
	switch {
	case slices.Contains([]string{"terraform.ui", "tofu.ui"}, doc.Get("@module").String()):
		return nil, f.Uncompared("Terraform's log of a run, which holds no values", passInstead)
	case doc.Get("encrypted_data") != nil:
		return nil, f.Uncompared("encrypted OpenTofu state", passInstead)
	case !isState(doc) && !isShown(doc):
		return nil, spec.ErrOtherKind
	case err != nil:
		return nil, document.Fault(f, err)
	}
	if err := whyUnreadable(f, doc); err != nil {
		return nil, err
	}
	r := reader{document.NewBuilder(f, spec.Terraform)}
	var resources []*resource
	switch {
	case isState(doc):
		resources = r.state(doc)
	case doc.Get("planned_values") == nil:
		resources = r.module(doc.Get("values", "root_module"))
	default:
		resources = r.plan(doc)
		if isTargeted(doc) {
			r.Partial = append(r.Partial, f.Path)
			r.PassOver(doc, "what is left out of the plan", "it was made with -target or -exclude")
		}
	}
	jobs := slices.DeleteFunc(slices.Clone(resources), func(res *resource) bool { return res.kind != nomadJob })
	resources = r.ofOneProvider(doc, resources, f.Provider)
	r.jobs(f, jobs)
	// What was found of them earlier must then stay open, and not pass for retired.
	if len(resources)+len(r.Services) == 0 && len(r.Uncompared) > 0 {
		r.Partial = []string{f.Path}
	}
	for _, res := range resources {
		r.resource(res)
	}
	return r.Result("Terraform state or a plan without a Consul service, node, intention or config entry, or a Nomad job that registers one")
}

// whyUnreadable turns down state and plans that do not say what should exist.
func whyUnreadable(f *spec.File, doc *tree.Node) error {
	major, _, _ := strings.Cut(doc.Get("format_version").String(), ".")
	switch {
	case isState(doc) && string(doc.Get("version").JSON()) != stateVersion:
		return f.Uncompared("Terraform state in a format other than version "+stateVersion, passInstead)
	case isState(doc):
		return nil
	case major != "0" && major != "1":
		return f.Uncompared("Terraform's JSON in a format newer than version 1", document.Upgrade)
	case doc.Get("errored").True():
		return f.Errorf(doc.Get("errored").Line, "the plan failed, so it does not say all that should exist")
	case doc.Get("planned_values") == nil:
		return nil
	case doc.Get("resource_changes") == nil && doc.Get("prior_state") != nil:
		return f.Uncompared("a refresh-only plan, which holds what is there and not what should be", passNormalPlan)
	case onlyDestroys(doc):
		return f.Uncompared("a plan to destroy, which does not say what should exist", passNormalPlan)
	}
	return nil
}

// isNeeded drops other providers' resources, which are most of a large file, and a plan's further copies of Consul's.
func isNeeded(top string, item *tree.Node) bool {
	hasPlace := item.Get("address") != nil || item.Get("instances") != nil
	isResource := item.Get("mode") != nil && item.Get("type") != nil && hasPlace
	if !isResource {
		return true
	}
	if top == "prior_state" || top == "configuration" {
		item.Remove("values", "sensitive_values", "expressions")
	}
	if change := item.Get("change"); change != nil {
		change.Remove("before", "before_sensitive")
	}
	return top != "planned_values" && top != "resource_drift" && isOfInterest(item)
}

// SavedPlan is the answer to the archive that terraform plan -out writes.
func SavedPlan(f *spec.File) error { return f.Uncompared("a saved Terraform plan", passInstead) }

// HasExpectations reports whether any state or plan gave the set something to compare.
func HasExpectations(set *spec.Set) bool {
	return slices.ContainsFunc(set.Services, isFromTerraform) ||
		slices.ContainsFunc(set.Nodes, func(n *spec.Node) bool { return n.Origin == spec.Terraform }) ||
		slices.ContainsFunc(set.Entries, func(e *spec.Entry) bool { return e.Origin == spec.Terraform })
}

func isFromTerraform(s *spec.Service) bool {
	if s.Job != nil {
		return s.Job.InTerraform
	}
	return s.Origin == spec.Terraform
}

func declaresResources(text []byte) bool {
	mayDeclare := bytes.Contains(text, []byte(`"consul_`)) || bytes.Contains(text, []byte(nomadJob))
	return mayDeclare && resourceBlock().Match(text)
}

func asConfiguration(f *spec.File) error {
	const what = "Terraform configuration, whose values only Terraform can work out"
	if comparedType().Match(f.Text) {
		return f.Uncompared(what, passInstead)
	}
	return &spec.Skipped{File: f.Path, Why: what + "; " + passInstead}
}

func isState(doc *tree.Node) bool {
	isTerraforms := doc.Get("terraform_version") != nil || doc.Get("lineage") != nil
	return doc.Get("version").Is(tree.Number) && isTerraforms
}

// isShown tells the output of show -json, which for an empty state has nothing but its format's version.
func isShown(doc *tree.Node) bool {
	if doc.Get("format_version") == nil {
		return false
	}
	return doc.Get("terraform_version") != nil || len(doc.Items) == 1
}

type reader struct{ *document.Builder }

// isOfInterest reports whether a resource is one of the Consul provider, or a Nomad job.
func isOfInterest(resource *tree.Node) bool {
	kind := resource.Get("type").String()
	return strings.HasPrefix(kind, "consul_") || kind == nomadJob
}

// isOurs reports whether a resource is of interest, and managed.
func (r reader) isOurs(resource *tree.Node) bool {
	if !isOfInterest(resource) {
		return false
	}
	mode := resource.Get("mode").String()
	if !slices.Contains([]string{"managed", "data", "ephemeral"}, mode) {
		r.Failf(resource, "the resource's mode is neither managed nor data")
	}
	return mode == "managed"
}

func (r reader) state(doc *tree.Node) []*resource {
	var resources []*resource
	for _, declared := range r.List(doc.Get("resources")) {
		if !r.isOurs(declared) {
			continue
		}
		for _, instance := range r.List(declared.Get("instances")) {
			if instance.Get("deposed") != nil {
				continue
			}
			res := newResource(declared, instance.Get("attributes"), instance)
			res.provider = providerInState(cmp.Or(instance.Get("provider"), declared.Get("provider")).String())
			for _, steps := range instance.Get("sensitive_attributes").Children() {
				res.markPath(steps.Items)
			}
			resources = append(resources, res)
		}
	}
	return resources
}

func (r reader) module(module *tree.Node) []*resource {
	var resources []*resource
	for _, declared := range r.List(module.Get("resources")) {
		if r.isOurs(declared) && declared.Get("deposed_key") == nil {
			res := newResource(declared, declared.Get("values"), declared)
			res.markAll(declared.Get("sensitive_values"))
			resources = append(resources, res)
		}
	}
	for _, child := range r.List(module.Get("child_modules")) {
		resources = append(resources, r.module(child)...)
	}
	return resources
}

// plan reads the changes, which list every resource and, unlike the planned values, say what is unknown.
func (r reader) plan(doc *tree.Node) []*resource {
	providers := providersInPlan(doc.Get("configuration"))
	var resources []*resource
	for _, declared := range r.List(doc.Get("resource_changes")) {
		change := declared.Get("change")
		if r.isOurs(declared) && declared.Get("deposed") == nil && change.Get("after").Is(tree.Object) {
			res := newResource(declared, change.Get("after"), declared)
			res.planned = true
			res.provider = providers[instanceIndex().ReplaceAllString(res.address, "")]
			fillUnknown(res.values, change.Get("after_unknown"))
			res.markAll(change.Get("after_sensitive"))
			resources = append(resources, res)
		}
	}
	return resources
}
