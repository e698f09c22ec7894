package finding

import (
	"regexp"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// Selector picks findings. In each field * stands for any text, and an empty one matches all.
type Selector struct {
	Rule, Service, Node, Field, Kind string
	catalog.Scope
}

// Waiver sets findings aside.
type Waiver struct {
	Selector
	Reason string
	// Until is the first instant at which the waiver no longer holds, or zero.
	Until  time.Time
	Source Source
}

func (s *Selector) fields() [8]string {
	return [...]string{s.Rule, s.Service, s.Node, s.Field, s.Kind, s.Datacenter, s.Partition, s.Namespace}
}

// Matcher returns a function that reports whether the selector picks a finding.
func (s *Selector) Matcher() func(*Finding) bool {
	globs := s.fields()
	var patterns [len(globs)]*regexp.Regexp
	for at, glob := range globs {
		if strings.Contains(glob, "*") {
			quoted := regexp.QuoteMeta(strings.ToValidUTF8(glob, "?"))
			patterns[at] = regexp.MustCompile(`(?s)^` + strings.ReplaceAll(quoted, `\*`, ".*") + `$`)
		}
	}
	return func(f *Finding) bool {
		subject := Selector{Rule: f.Rule, Service: f.Service, Node: f.Node, Field: f.Field, Kind: f.Kind, Scope: f.Scope}
		for at, value := range subject.fields() {
			if globs[at] != "" && globs[at] != value && (patterns[at] == nil || !patterns[at].MatchString(value)) {
				return false
			}
		}
		return true
	}
}
