package jobspec

import (
	"cmp"
	"strconv"
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/spec"
)

// Placement is what is known of one allocation. A job file knows none of it.
type Placement struct {
	ID, Name, NodeID, NodeName string
	Ports                      []RawPort
}

// environment answers for the ${...} variables that a Nomad client fills in.
type environment struct {
	*jobScope
	group *groupScope
	// task is nil for a group's service.
	task     *RawTask
	taskMeta metaIndex
	ports    portIndex
	// templated is true if a template may set any of the task's variables.
	templated bool
}

func (e *environment) expand(s string) string { return e.left.interpolate(s, e.lookup) }

func (e *environment) lookup(name string) (string, bool) {
	if e.task != nil && !e.templated {
		if value, ok := e.task.Env[name]; ok {
			return e.left.interpolate(value, e.lookupMeta), true
		}
	}
	return e.lookupMeta(name)
}

func (e *environment) lookupMeta(name string) (string, bool) {
	key, isMeta := strings.CutPrefix(name, "NOMAD_META_")
	// Whoever dispatches a job may set its meta.
	awaitsDispatch := e.job.ParameterizedJob != nil && e.job.launchesChildren()
	if isMeta && !awaitsDispatch {
		if value, ok := findMeta(key, e.taskMeta, e.group.meta, e.meta); ok {
			return e.left.interpolate(value, e.lookupBuiltIn), true
		}
	}
	return e.lookupBuiltIn(name)
}

// lookupBuiltIn gives a hole for what it does not know, which also matches a variable that lands unexpanded.
func (e *environment) lookupBuiltIn(name string) (string, bool) {
	switch name {
	case "JOB", "TASKGROUP", "TASK", "BASE":
		if e.task == nil {
			return "", false
		}
	}
	if ascii.IsDigit(name[0]) {
		// A back-reference in a Traefik or Fabio rule.
		return "", false
	}
	return cmp.Or(e.builtIn(name), spec.Hole(name)), true
}

func (e *environment) builtIn(name string) string {
	job, at := e.job, e.placement
	switch name {
	case "NOMAD_JOB_NAME", "NOMAD_JOB_ID":
		switch {
		case job.launchesChildren():
			return job.ID + "/" + spec.Hole("launch")
		case name == "NOMAD_JOB_ID":
			return job.ID
		}
		return e.name
	case "NOMAD_JOB_PARENT_ID":
		if job.launchesChildren() {
			return job.ID
		}
		return job.ParentID
	case "NOMAD_NAMESPACE":
		return job.Namespace
	case "NOMAD_REGION":
		// In a file, "global" means the region of whichever server takes the job.
		isLeftToServer := job.Region == "global" && at.ID == ""
		if job.Multiregion == nil && !isLeftToServer {
			return job.Region
		}
	case "NOMAD_GROUP_NAME":
		return e.group.Name
	case "NOMAD_TASK_NAME":
		if e.task != nil {
			return e.task.Name
		}
	case "NOMAD_ALLOC_ID":
		return at.ID
	case "NOMAD_SHORT_ALLOC_ID":
		short, _, _ := strings.Cut(at.ID, "-")
		return short
	case "NOMAD_ALLOC_NAME":
		return at.Name
	case "NOMAD_ALLOC_INDEX":
		return strings.TrimSuffix(at.Name[strings.LastIndexByte(at.Name, '[')+1:], "]")
	case "node.unique.id":
		return at.NodeID
	case "node.unique.name":
		return at.NodeName
	}
	return e.portVariable(name)
}

func (e *environment) portVariable(name string) string {
	number := 0
	if label, ok := strings.CutPrefix(name, "NOMAD_HOST_PORT_"); ok {
		number = e.group.ports[label].Value
	} else if label, ok := strings.CutPrefix(name, "NOMAD_PORT_"); ok {
		number = e.group.ports[label].inside()
	}
	// Nomad spells "-" as "_" in these names, so one that holds a dash is never set.
	if number <= 0 || strings.Contains(name, "-") {
		return ""
	}
	return strconv.Itoa(number)
}

// metaIndex finds one block's meta by the names that follow NOMAD_META_.
type metaIndex struct {
	values map[string]string
	// keys maps each name to its key, or to "" where two keys share it.
	keys map[string]string
	open bool
}

func indexMeta(meta map[string]string) metaIndex {
	index := metaIndex{values: meta, keys: make(map[string]string, 2*len(meta))}
	for key := range meta {
		index.open = index.open || spec.HasHole(key) || strings.Contains(key, "${")
		name := variableName(key)
		for _, name := range []string{name, strings.ToUpper(name)} {
			if other, taken := index.keys[name]; taken && other != key {
				index.keys[name] = ""
			} else {
				index.keys[name] = key
			}
		}
	}
	return index
}

// variableName spells a key or a label as Nomad does in the name of a variable.
func variableName(key string) string {
	return strings.Map(func(r rune) rune {
		if ascii.IsAlphanumeric(r) || r == '.' {
			return r
		}
		return '_'
	}, key)
}

// findMeta takes the first level that has the name. Where two keys yield it, Nomad picks one at random.
func findMeta(name string, levels ...metaIndex) (value string, found bool) {
	winner := ""
	for _, level := range levels {
		key, ok := level.keys[name]
		switch {
		case !found && level.open, ok && key == "", ok && found && key != winner:
			return "", false
		case ok && !found:
			winner, value, found = key, level.values[key], true
		}
	}
	return value, found
}
