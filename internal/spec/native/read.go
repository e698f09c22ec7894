package native

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/yamlfile"
)

const maxPort = 65535

var (
	topKeys = []string{"services", "exhaustive"}
	// sharedKeys are also those of a service in an agent's JSON, and ownKeys are not.
	sharedKeys = []string{"name", "namespace", "partition", "tags", "meta", "port", "address"}
	ownKeys    = []string{"count", "tag_order", "sidecar", "roles", "healthy", "datacenter"}

	// The first pattern spares most files a parse; the second tells a broken spec from other broken YAML.
	startsLikeSpec = regexp.MustCompile(`(?i)\A(?:\s|#.*|---|%.*)*(?:\{\s*)?["']?(?:se\w{4,7}|exh\w+)["']?\s*:`)
	listsServices  = regexp.MustCompile(`(?m)^services:(?:\s|#.*)*(?:-\s|\[)`)

	listsNamedServices = regexp.MustCompile(`(?m)^services:(?:\s|#.*|\{[{%].*)*-\s+name:`)
	hasOwnKey          = regexp.MustCompile(`(?m)^ {2,6}(?:count|tag_order|sidecar|roles|healthy|tags):`)
	hasOwnJSONKey      = regexp.MustCompile(`\A\s*\{\s*(?:"exhaustive"|"services"\s*:\s*\[[^\x00]*"(?:count|tag_order|sidecar|roles|healthy)"\s*:)`)
)

// Read is the spec.Reader for spec files. It leaves Compose files, CI pipelines and agent definitions,
// which also hold "services", to others.
func Read(f *spec.File) (*spec.Set, error) {
	head := filekind.Head(f.Text)
	if !f.Named && filekind.NamedAsTemplate(f) && listsNamedServices.Match(head) {
		return nil, asTemplate(f)
	}
	if !startsLikeSpec.Match(head) {
		return nil, otherKind(f, head)
	}
	roots, err := yamlfile.Documents(f.Text)
	switch {
	case err == nil && slices.ContainsFunc(roots, isSpec):
		if !f.Named && slices.ContainsFunc(roots, hasTemplateName) {
			return nil, asTemplate(f)
		}
		return convert(f, roots)
	case err == nil:
		return nil, otherKind(f, head)
	case !listsServices.Match(head) && !hasOwnJSONKey.Match(head):
		return nil, spec.ErrOtherKind
	case !f.Named && filekind.FailsByAction(f):
		return nil, asTemplate(f)
	}
	return nil, f.Errorf(err.Line, "%s", err.Message)
}

func asTemplate(f *spec.File) error { return f.Uncompared("a template", filekind.RenderIt) }

// otherKind turns a file down, but not in silence if it lists services with a spec's own keys.
func otherKind(f *spec.File, head []byte) error {
	if f.Named || !filekind.Is(f.Path, filekind.YAML) || !listsNamedServices.Match(head) || !hasOwnKey.Match(head) {
		return spec.ErrOtherKind
	}
	if bytes.Contains(head, []byte("apiVersion")) {
		return spec.ErrOtherKind
	}
	return f.Uncompared("a list of services among keys that a spec file does not have", "name it outright to see which, or exclude it")
}

// hasTemplateName finds a template that parses because its marks are quoted.
func hasTemplateName(root *yaml.Node) bool {
	list := yamlfile.Value(root, "services")
	return list != nil && slices.ContainsFunc(list.Content, func(entry *yaml.Node) bool {
		name := yamlfile.Value(entry, "name")
		if name == nil {
			return false
		}
		return strings.Contains(name.Value, "{{") || name.Kind == yaml.MappingNode
	})
}

// ReadAnyway reads a file that no reader knew as a spec file, for the sake of the error.
func ReadAnyway(f *spec.File) (*spec.Set, error) {
	roots, err := yamlfile.Documents(f.Text)
	if err != nil {
		return nil, f.Errorf(err.Line, "%s", err.Message)
	}
	if len(roots) == 0 || roots[0].Kind != yaml.MappingNode {
		return nil, spec.ErrOtherKind
	}
	return convert(f, roots)
}

func isSpec(root *yaml.Node) bool {
	var entries []*yaml.Node
	exhaustive := false
	for key, value := range yamlfile.Pairs(root) {
		switch nearest, edits := yamlfile.Nearest(key.Value, topKeys); {
		case edits > 2:
			return false
		case nearest == "exhaustive":
			// The config file has this key too.
			if yamlfile.Value(root, "services") != nil {
				return true
			}
			exhaustive = true
		case value.Kind == yaml.MappingNode || key.Value == "service":
			return false
		default:
			entries = value.Content
		}
	}
	own, foreign, alien := exhaustive, false, false
	for _, entry := range entries {
		if yamlfile.Resolve(entry).Kind != yaml.MappingNode {
			return false
		}
		strange := 0
		for key := range yamlfile.Pairs(entry) {
			if slices.Contains(ownKeys, key.Value) {
				own = true
			} else if !slices.Contains(sharedKeys, key.Value) {
				foreign = true
				if _, edits := yamlfile.Nearest(key.Value, slices.Concat(sharedKeys, ownKeys, []string{"checks", "<<"})); edits > 2 {
					strange++
				}
			}
		}
		// One such key is a slip. Several are another tool's list of services, as in Helm values or Ansible variables.
		alien = alien || strange > 1
	}
	// JSON that could be either is read as a spec file, which asks for less and so raises no false alarm.
	isJSON := root.Style == yaml.FlowStyle
	isPlainYAML := !isJSON && !alien
	mayBeOurs := own || !foreign || isPlainYAML
	return root.Kind == yaml.MappingNode && mayBeOurs
}

func convert(f *spec.File, roots []*yaml.Node) (*spec.Set, error) {
	set := &spec.Set{}
	for _, root := range roots {
		var file File
		err := yamlfile.Decode(root, &file)
		set.Exhaustive = set.Exhaustive || file.Exhaustive
		for at := 0; err == nil && at < len(file.Services); at++ {
			node := root
			if list := yamlfile.Value(root, "services"); list != nil {
				node = list.Content[at]
			}
			err = add(set, f, &file.Services[at], node)
		}
		if err != nil {
			return nil, f.Errorf(err.Line, "%s", err.Message)
		}
	}
	return set, nil
}

func add(set *spec.Set, f *spec.File, s *Service, node *yaml.Node) *yamlfile.Error {
	at := func(key string) *yaml.Node { return cmp.Or(yamlfile.Value(node, key), node) }
	count := spec.AtLeastOne
	if s.Count != nil && s.Count.Max != nil {
		count = spec.Range{Min: min(1, *s.Count.Max), Max: *s.Count.Max}
	}
	if s.Count != nil && s.Count.Min != nil {
		count.Min = *s.Count.Min
	}
	order := strings.ToLower(s.TagOrder)
	healthy, isValid := parseHealthy(s.Healthy)
	switch {
	case s.Name == "":
		return yamlfile.Errorf(node, "a service needs a name")
	case count.Min > count.Max:
		return yamlfile.Errorf(at("count"), "count has a min above its max")
	case !isValid:
		return yamlfile.Errorf(at("healthy"), `healthy must be a number of instances, or a share such as "50%%"`)
	case healthy != nil && !healthy.IsShare && healthy.Least > count.Max:
		return yamlfile.Errorf(at("healthy"), "healthy is above the most that count allows")
	case order != "" && order != "strict" && order != "ignore":
		return yamlfile.Errorf(at("tag_order"), "tag_order must be strict or ignore")
	case s.Port != nil && *s.Port > maxPort:
		return yamlfile.Errorf(at("port"), "port must be at most %d", maxPort)
	}
	e := &spec.Service{
		Origin: spec.Native, Source: f.At(node.Line), Lines: lines(node),
		Scope: catalog.Scope{Datacenter: s.Datacenter, Partition: s.Partition, Namespace: s.Namespace},
		Name:  spec.Template(s.Name), Count: count, Port: s.Port, Roles: s.Roles, Healthy: healthy,
		Tags: tags(s.Tags, order != "ignore"), Meta: meta(s.Meta),
	}
	if s.Address != nil {
		e.Address = new(spec.Template(*s.Address))
	}
	for _, name := range s.Checks {
		e.Checks = append(e.Checks, spec.Check{Name: new(spec.Template(name))})
	}
	set.Services = append(set.Services, e)
	if s.Sidecar == nil {
		return nil
	}
	sidecar := &spec.Service{
		Origin: spec.Native, Source: f.At(at("sidecar").Line), Lines: lines(at("sidecar")), Scope: e.Scope, Count: count,
		Name: spec.Concat(e.Name, spec.Literal(catalog.SidecarSuffix)), Parent: &e.Name, Port: s.Sidecar.Port,
		Tags: tags(s.Sidecar.Tags, order != "ignore"), Meta: e.Meta,
	}
	// A sidecar may keep the role tag that its service had when it was registered.
	if s.Sidecar.Tags == nil && len(s.Roles) == 0 {
		sidecar.Tags = e.Tags
	}
	if s.Sidecar.Meta != nil {
		sidecar.Meta = meta(s.Sidecar.Meta)
	}
	set.Services = append(set.Services, sidecar)
	return nil
}

func lines(node *yaml.Node) map[string]int {
	lines := map[string]int{}
	for key, value := range yamlfile.Pairs(node) {
		lines[key.Value] = key.Line
		for inner := range yamlfile.Pairs(value) {
			if inner.Line != key.Line {
				lines[key.Value+"."+inner.Value] = inner.Line
			}
		}
	}
	return lines
}

func tags(texts *[]string, ordered bool) *spec.Tags {
	if texts == nil {
		return nil
	}
	t := &spec.Tags{Ordered: ordered, Items: make([]spec.Pattern, len(*texts))}
	for at, text := range *texts {
		t.Items[at] = spec.Template(text)
	}
	return t
}

func meta(texts map[string]string) spec.Meta {
	m := spec.Meta{Values: make(map[string]spec.Pattern, len(texts))}
	for key, text := range texts {
		m.Values[key] = spec.Template(text)
	}
	return m
}

// parseHealthy gives nil for a setting that is left out.
func parseHealthy(text string) (healthy *spec.Healthy, isValid bool) {
	if text == "" {
		return nil, true
	}
	number, isShare := strings.CutSuffix(text, "%")
	least, err := strconv.ParseUint(strings.TrimSpace(number), 10, 31)
	isOverAll := isShare && least > 100
	return &spec.Healthy{Least: int(least), IsShare: isShare}, err == nil && !isOverAll
}
