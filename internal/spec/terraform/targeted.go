package terraform

import (
	"regexp"
	"sync"

	"consul-auditor/internal/tree"
)

var instanceIndex = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\[(?:"(?:[^"\\]|\\.)*"|\d+)\]`) })

// isTargeted reports whether a plan leaves out Consul resources, as -target and -exclude make it do.
// A whole plan lists a change, if only "no-op", for each resource of the state.
func isTargeted(plan *tree.Node) bool {
	if complete := plan.Get("complete"); complete.Is(tree.Bool) && !complete.True() {
		return true
	}
	planned := map[string]bool{}
	for _, change := range plan.Get("resource_changes").Children() {
		address := change.Get("address").String()
		planned[address] = true
		planned[instanceIndex().ReplaceAllString(address, "")] = true
	}
	return stateHasOthers(plan.Get("prior_state", "values", "root_module"), planned) ||
		configurationHasOthers(plan.Get("configuration", "root_module"), "", planned)
}

func isUnplanned(resource *tree.Node, modulePrefix string, planned map[string]bool) bool {
	return isOfInterest(resource) && resource.Get("mode").String() == "managed" &&
		!planned[modulePrefix+resource.Get("address").String()]
}

func stateHasOthers(module *tree.Node, planned map[string]bool) bool {
	for _, resource := range module.Get("resources").Children() {
		if isUnplanned(resource, "", planned) {
			return true
		}
	}
	for _, child := range module.Get("child_modules").Children() {
		if stateHasOthers(child, planned) {
			return true
		}
	}
	return false
}

// configurationHasOthers passes over what has count or for_each, since that may rightly come to nothing.
func configurationHasOthers(module *tree.Node, prefix string, planned map[string]bool) bool {
	repeated := func(block *tree.Node) bool {
		return block.Get("count_expression") != nil || block.Get("for_each_expression") != nil
	}
	for _, resource := range module.Get("resources").Children() {
		if !repeated(resource) && isUnplanned(resource, prefix, planned) {
			return true
		}
	}
	for _, call := range module.Get("module_calls").Children() {
		if !repeated(call) && configurationHasOthers(call.Get("module"), prefix+"module."+call.Key+".", planned) {
			return true
		}
	}
	return false
}

// onlyDestroys tells a plan made with -destroy, which deletes resources that the configuration still declares.
func onlyDestroys(plan *tree.Node) bool {
	declared := providersInPlan(plan.Get("configuration"))
	destroysDeclared := false
	for _, change := range plan.Get("resource_changes").Children() {
		if change.Get("mode").String() != "managed" {
			continue
		}
		if !change.Get("change", "after").Is(tree.Null) {
			return false
		}
		// A resource that left the configuration, or whose count fell, is deleted for a reason.
		_, isDeclared := declared[instanceIndex().ReplaceAllString(change.Get("address").String(), "")]
		if isDeclared && change.Get("action_reason") == nil {
			destroysDeclared = true
		}
	}
	return destroysDeclared
}
