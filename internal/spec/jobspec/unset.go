package jobspec

import (
	"maps"
	"slices"
	"strings"

	"consul-auditor/internal/spec"
)

// nomadVariables are those that a client sets, portFamilies start the names that it makes up from ports, and nomadFamilies the others that it makes up.
var (
	nomadVariables = []string{
		"NOMAD_TASK_DIR", "NOMAD_SECRETS_DIR", "NOMAD_MEMORY_LIMIT", "NOMAD_MEMORY_MAX_LIMIT", "NOMAD_CPU_LIMIT", "NOMAD_CPU_CORES",
		"NOMAD_SHORT_ALLOC_ID", "NOMAD_TASK_NAME", "NOMAD_GROUP_NAME", "NOMAD_JOB_ID", "NOMAD_JOB_NAME", "NOMAD_JOB_PARENT_ID",
		"NOMAD_DC", "NOMAD_PARENT_CGROUP", "NOMAD_NAMESPACE", "NOMAD_REGION", "NOMAD_UNIX_ADDR", "NOMAD_TOKEN", "NOMAD_ADDR",
		"NOMAD_ALLOC_ID", "NOMAD_ALLOC_NAME", "NOMAD_ALLOC_INDEX", "NOMAD_ALLOC_DIR",
	}
	portFamilies = []string{
		"NOMAD_PORT_", "NOMAD_IP_", "NOMAD_ADDR_", "NOMAD_HOST_PORT_", "NOMAD_HOST_IP_", "NOMAD_HOST_ADDR_", "NOMAD_ALLOC_PORT_",
	}
	nomadFamilies = []string{
		"NOMAD_ALLOC_ADDR_", "NOMAD_ALLOC_IP_", "NOMAD_ALLOC_INTERFACE_", "NOMAD_IPv", "NOMAD_UPSTREAM_", "NOMAD_ENVOY_", "NOMAD_TOKEN_",
	}
)

// isUnset reports a variable that Nomad certainly does not set. Names outside its own may come from the node or a driver.
func (e *environment) isUnset(name string) bool {
	mayBeTheTasks := e.task != nil && e.task.mayDeclareEnv(name)
	if !strings.HasPrefix(name, "NOMAD_") || e.templated || mayBeTheTasks {
		return false
	}
	for _, family := range portFamilies {
		if label, isOfPort := strings.CutPrefix(name, family); isOfPort {
			return !e.mayHavePort(label)
		}
	}
	key, isMeta := strings.CutPrefix(name, "NOMAD_META_")
	if !isMeta {
		isOfFamily := slices.ContainsFunc(nomadFamilies, func(start string) bool { return strings.HasPrefix(name, start) })
		return !isOfFamily && !slices.Contains(nomadVariables, name)
	}
	mayHoldIt := func(level metaIndex) bool {
		_, holdsIt := level.keys[key]
		return holdsIt || level.open
	}
	return e.job.ParameterizedJob == nil && !slices.ContainsFunc([]metaIndex{e.taskMeta, e.group.meta, e.meta}, mayHoldIt)
}

// mayHavePort takes a label as a variable's name spells it.
func (e *environment) mayHavePort(label string) bool {
	// Nomad adds ports of its own for the mesh, and spells those of another task's network as TASK_LABEL.
	isNomads := strings.HasPrefix(label, "connect_") || strings.HasPrefix(label, "svc_")
	mayBeAnotherTasks := len(e.group.ports) == 0 && strings.Contains(label, "_")
	networks := e.group.Networks
	if e.task != nil {
		networks = slices.Concat(networks, e.task.Resources.Networks)
	}
	mayBeIt := func(port RawPort) bool {
		name := variableName(port.Label)
		return spec.HasHole(port.Label) || name == variableName(label) || strings.HasSuffix(label, "_"+name)
	}
	return isNomads || mayBeAnotherTasks || slices.ContainsFunc(networks, func(network rawNetwork) bool {
		return network.maybeMore || slices.ContainsFunc(slices.Concat(network.ReservedPorts, network.DynamicPorts), mayBeIt)
	})
}

func (t *RawTask) mayDeclareEnv(name string) bool {
	for key := range t.Env {
		if key == name || spec.HasHole(key) {
			return true
		}
	}
	return false
}

// unsetIn names the variables in a service's name, tags and meta that stay as they are written.
func (e *environment) unsetIn(s *spec.Service) (names []string) {
	if isLive := e.placement.ID != ""; isLive {
		return nil
	}
	patterns := append(slices.Collect(maps.Values(s.Meta.Values)), s.Name)
	if s.Tags != nil {
		patterns = append(patterns, s.Tags.Items...)
	}
	for _, pattern := range patterns {
		pattern.Fill(func(label string) string {
			if e.isUnset(label) {
				names = append(names, label)
			}
			return ""
		})
	}
	slices.Sort(names)
	return names
}
