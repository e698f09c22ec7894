package finding

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// Selector picks findings. In each field * stands for any text, and an empty one matches all. Only Field heeds case.
type Selector struct {
	ID      string `json:"finding_id,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Service string `json:"service,omitempty"`
	Node    string `json:"node,omitempty"`
	Field   string `json:"field,omitempty"`
	Kind    string `json:"kind,omitempty"`
	Owner   string `json:"owner,omitempty"`
	catalog.Scope
}

// Waiver sets findings aside.
type Waiver struct {
	Selector
	Reason string
	// Until is the first instant at which the waiver no longer holds, or zero.
	Until  time.Time
	Source Source
	// SilenceID is set for a silence, which has no Source.
	SilenceID string
}

// condition is one field of a selector.
type condition struct {
	name, glob string
	of         func(*Finding) string
}

// conditions lists the fields that are set.
func (s *Selector) conditions() []condition {
	var set []condition
	for _, c := range []condition{
		{"id", s.ID, func(f *Finding) string { return f.ID }},
		{"owner", s.Owner, func(f *Finding) string { return f.Owner }},
		{"rule", s.Rule, func(f *Finding) string { return f.Rule }},
		{"kind", s.Kind, func(f *Finding) string { return f.Kind }},
		{"service", s.Service, func(f *Finding) string { return f.Service }},
		{"node", s.Node, func(f *Finding) string { return f.Node }},
		{"field", s.Field, func(f *Finding) string { return f.Field }},
		{"datacenter", s.Datacenter, func(f *Finding) string { return f.Datacenter }},
		{"partition", s.Partition, func(f *Finding) string { return f.Partition }},
		{"namespace", s.Namespace, func(f *Finding) string { return f.Namespace }},
	} {
		if c.glob != "" {
			set = append(set, c)
		}
	}
	return set
}

// Matcher returns a function that reports whether the selector picks a finding.
func (s *Selector) Matcher() func(*Finding) bool {
	conditions := s.conditions()
	tests := make([]func(string) bool, len(conditions))
	for at, c := range conditions {
		tests[at] = GlobTest(c.glob)
		if c.name == "field" {
			tests[at] = exactGlobTest(c.glob)
		}
	}
	return func(f *Finding) bool {
		for at, c := range conditions {
			if !tests[at](c.of(f)) {
				return false
			}
		}
		return true
	}
}

// GlobTest returns a function that reports whether a text, in any case, fits a glob.
func GlobTest(glob string) func(string) bool {
	if !strings.Contains(glob, "*") {
		return func(text string) bool { return strings.EqualFold(text, glob) }
	}
	fits := exactGlobTest(strings.ToLower(glob))
	return func(text string) bool { return fits(strings.ToLower(text)) }
}

func exactGlobTest(glob string) func(string) bool {
	pieces := strings.Split(glob, "*")
	if len(pieces) == 1 {
		return func(text string) bool { return text == glob }
	}
	start, middle, end := pieces[0], pieces[1:len(pieces)-1], pieces[len(pieces)-1]
	return func(text string) bool {
		rest, fits := strings.CutPrefix(text, start)
		for _, piece := range middle {
			if fits {
				_, rest, fits = strings.Cut(rest, piece)
			}
		}
		return fits && strings.HasSuffix(rest, end)
	}
}

// Describe gives the fields that are set, as in `rule="flapping" service="pay-*"`.
func (s *Selector) Describe() string {
	var pairs []string
	for _, c := range s.conditions() {
		pairs = append(pairs, c.name+"="+strconv.Quote(c.glob))
	}
	return strings.Join(pairs, " ")
}

// Selectors pick what any of them picks.
type Selectors []Selector

// Combine gives a selector for each combination of some globs, which are by the name of a field. It gives none without any.
func Combine(globs map[string][]string) Selectors {
	all := Selectors{{}}
	for _, name := range slices.Sorted(maps.Keys(globs)) {
		var next Selectors
		for _, s := range all {
			for _, glob := range globs[name] {
				*s.field(name) = glob
				next = append(next, s)
			}
		}
		if len(next) > 0 {
			all = next
		}
	}
	return slices.DeleteFunc(all, func(s Selector) bool { return s == Selector{} })
}

func (s *Selector) field(name string) *string {
	return map[string]*string{
		"owner": &s.Owner, "rule": &s.Rule, "kind": &s.Kind, "service": &s.Service, "node": &s.Node, "field": &s.Field,
		"datacenter": &s.Datacenter, "partition": &s.Partition, "namespace": &s.Namespace,
	}[name]
}

// Matcher returns a function that reports whether any of the selectors picks a finding.
func (all Selectors) Matcher() func(*Finding) bool {
	matchers := make([]func(*Finding) bool, len(all))
	for at := range all {
		matchers[at] = all[at].Matcher()
	}
	return func(f *Finding) bool {
		return slices.ContainsFunc(matchers, func(matches func(*Finding) bool) bool { return matches(f) })
	}
}

// Describe joins the descriptions with "or".
func (all Selectors) Describe() string {
	texts := make([]string, len(all))
	for at := range all {
		texts[at] = all[at].Describe()
	}
	return strings.Join(texts, " or ")
}
